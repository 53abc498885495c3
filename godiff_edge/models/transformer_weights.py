"""Building a `transformers` detector for the user's classes, from COCO weights or from nothing."""

import logging
import re
from collections.abc import Mapping, Sequence
from copy import deepcopy
from typing import Any

import torch
from torch import Tensor
from transformers import AutoConfig, AutoModelForObjectDetection, PreTrainedConfig, PreTrainedModel

from godiff_edge.errors import UserError, suggestion
from godiff_edge.models.specs import TransformerSpec

logger = logging.getLogger(__name__)

MODEL_TYPES = {"detr": "detr", "rtdetr-v2": "rt_detr_v2", "d-fine": "d_fine"}
CHECKPOINTS = {
    "detr": "facebook/detr-resnet-50",
    "rtdetr-v2": "PekingU/rtdetr_v2_r18vd",
    "d-fine": "ustc-community/dfine-small-coco",
}

_SYNONYMS = {
    "aeroplane": "airplane",
    "automobile": "car",
    "bike": "bicycle",
    "lorry": "truck",
    "motor": "motorcycle",
    "motorbike": "motorcycle",
    "pedestrian": "person",
    "people": "person",
    "sofa": "couch",
    "tvmonitor": "tv",
}
# The tensors with a row per class. Some have one more, for "no object".
_PER_CLASS = re.compile(r"class_labels_classifier|class_embed|enc_score_head")


def create_model(
    spec: TransformerSpec, classes: Sequence[str], architecture: Mapping[str, Any] | None
) -> PreTrainedModel:
    if architecture is not None:
        return _from_values(architecture)
    source = _load_checkpoint(spec) if spec.pretrained else None
    values = (source.config if source else AutoConfig.for_model(MODEL_TYPES[spec.family])).to_dict()
    for key in spec.config.keys() - values.keys():
        raise UserError(f"model.config.{key} is not a setting of {spec.family}. {suggestion(key, values)}")
    # DETR's checkpoint turns off the losses on the inner layers, though it was trained with them.
    values |= {"auxiliary_loss": True, **spec.config}
    values |= {"id2label": dict(enumerate(classes)), "label2id": {name: i for i, name in enumerate(classes)}}
    values.pop("head_dim", None)  # D-FINE derives it, and would keep the old one.
    model = _from_values(values)
    if source:
        _copy_weights(source, model, matching_rows(classes, source.config.id2label))
    return model


def matching_rows(classes: Sequence[str], known: Mapping[int, str]) -> list[int | None]:
    """For each class, the row of the checkpoint's head that means the same, if there is one."""
    rows = {_usual_name(name): row for row, name in known.items()}
    return [rows.get(_usual_name(name)) for name in classes]


def _usual_name(name: str) -> str:
    name = re.sub(r"[\W_]", "", name.casefold())
    return _SYNONYMS.get(name, name)


def _from_values(values: Mapping[str, Any]) -> PreTrainedModel:
    try:
        config: PreTrainedConfig = AutoConfig.for_model(**deepcopy(values))
        return AutoModelForObjectDetection.from_config(config, dtype=torch.float32)
    except Exception as error:  # The library, its validators and torch each raise their own kinds.
        raise UserError(f"model.config does not describe a model: {' '.join(str(error).split())}") from None


def _load_checkpoint(spec: TransformerSpec) -> PreTrainedModel:
    name = spec.checkpoint or CHECKPOINTS[spec.family]
    try:
        model = AutoModelForObjectDetection.from_pretrained(
            name, use_safetensors=True, trust_remote_code=False
        )
    except (OSError, ValueError) as error:
        raise UserError(
            f"The checkpoint '{name}' could not be loaded: {str(error).strip().splitlines()[0]}\n"
            "It comes from huggingface.co, or from the cache that HF_HOME points at. Name a folder with "
            "--set model.checkpoint=DIR, or do without by --set model.pretrained=false."
        ) from None
    if model.config.model_type != MODEL_TYPES[spec.family]:
        raise UserError(f"The checkpoint '{name}' is a {model.config.model_type} model, not {spec.family}.")
    return model


def _copy_weights(source: PreTrainedModel, model: PreTrainedModel, rows: list[int | None]) -> None:
    known = source.config.num_labels
    weights = {
        name: _chosen_rows(tensor, known, rows) if _PER_CLASS.search(name) else tensor
        for name, tensor in source.state_dict().items()
    }
    for name, tensor in model.state_dict().items():
        if name not in weights or weights[name].shape != tensor.shape:
            raise UserError(
                f"model.config changes '{name}', so the checkpoint's weights no longer fit. "
                "Leave that setting out, or pass --set model.pretrained=false."
            )
        tensor.copy_(weights[name])
    for label, row in enumerate(rows):
        origin = "is new" if row is None else f"starts from the checkpoint's '{source.config.id2label[row]}'"
        logger.info("The class '%s' %s.", model.config.id2label[label], origin)


def _chosen_rows(tensor: Tensor, known: int, rows: list[int | None]) -> Tensor:
    # A new class starts as the average class, which is unlikely everywhere. A random row would outvote
    # the others, whose logits are mostly far below zero.
    average = tensor[:known].mean(0)
    return torch.cat([torch.stack([average if row is None else tensor[row] for row in rows]), tensor[known:]])
