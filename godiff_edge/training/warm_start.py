"""Starting a training from the weights of an earlier run."""

from godiff_edge.errors import UserError
from godiff_edge.models.detector import Detector
from godiff_edge.models.families import build_detector
from godiff_edge.models.pruning import prune_blocks
from godiff_edge.models.run import load_run
from godiff_edge.models.specs import EdgeSpec
from godiff_edge.training.recipe import TrainRecipe


def start_from(recipe: TrainRecipe, classes: tuple[str, ...]) -> Detector | None:
    """The recipe's detector with the weights of `train.start_from`, pruned where the recipe is slimmer."""
    path = recipe.train.start_from
    if path is None:
        return None
    earlier, info = load_run(path)
    if info.classes != classes:
        raise UserError(f"{path} detects {', '.join(info.classes)}, but the data has {', '.join(classes)}.")
    mismatch = UserError(f"train.start_from: {path} is not the model that this recipe describes.")
    if info.model.family != recipe.model.family:
        raise mismatch
    if isinstance(recipe.model, EdgeSpec) and recipe.model.block_widths:
        prune_blocks(earlier.style_layers(), recipe.model.block_widths)
    detector = build_detector(recipe.model, classes, info.architecture)
    try:
        detector.load_state_dict(earlier.state_dict())
    except RuntimeError:
        raise mismatch from None
    return detector
