"""Training speed: our loop beside a plain torchvision loop, and what CSN adds to a step.

    python benchmarks/scripts/training_speed.py --data DAY/train

Each trains Faster R-CNN R50-FPN from the same ImageNet weights, with frozen batch norms, stem and first
stage, 512 RoIs an image and SGD, on whole frames of the same data at the same size. A step includes reading
its images, without loader processes. The loops take turns, so that drift falls on all alike.
"""

import argparse
import itertools
import random
import time
from collections.abc import Callable
from pathlib import Path

import timm
import torch
from PIL import Image
from torchvision.models.detection import FasterRCNN
from torchvision.models.detection.backbone_utils import resnet_fpn_backbone
from torchvision.transforms.functional import to_tensor

from godiff_edge.data.discover import open_dataset
from godiff_edge.data.records import Dataset
from godiff_edge.models.families import build_detector
from godiff_edge.training.batches import Batches
from godiff_edge.training.hardware import create_accelerator
from godiff_edge.training.loop import Trainer
from godiff_edge.training.recipe import TrainRecipe, load_recipe

Step = Callable[[], object]

LEARNING_RATE = 1e-3
PAIRED_PER_ROUND = 3  # CSN swaps in only some steps, so its cost needs more of them.


def reference_step(recipe: TrainRecipe, data: Dataset, device: torch.device, autocast: bool) -> Step:
    """The loop of torchvision's detection reference and tutorial; `autocast` is the former's `--amp`."""
    backbone = resnet_fpn_backbone(backbone_name="resnet50", weights=None, trainable_layers=3)
    weights = timm.create_model(recipe.model.backbone, pretrained=True, num_classes=0).state_dict()
    backbone.body.load_state_dict(weights)
    width, height = recipe.model.input_size
    model = FasterRCNN(backbone, len(data.classes) + 1, min_size=height, max_size=width).to(device).train()
    trainable = [weight for weight in model.parameters() if weight.requires_grad]
    optimizer = torch.optim.SGD(trainable, LEARNING_RATE, momentum=0.9, weight_decay=1e-4)
    chooser = random.Random(0)

    def step() -> float:
        samples = chooser.sample(data.samples, recipe.train.batch)
        images = [to_tensor(Image.open(sample.path).convert("RGB")).to(device) for sample in samples]
        targets = [
            {
                "boxes": torch.tensor(each.boxes, device=device),
                "labels": torch.tensor(each.labels + 1, device=device),
            }
            for each in samples
        ]
        with torch.autocast(device.type, torch.bfloat16, enabled=autocast):
            loss = sum(model(images, targets).values())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        return loss.item()

    return step


def our_step(recipe: TrainRecipe, data: Dataset) -> Step:
    trainer = Trainer(recipe, build_detector(recipe.model, data.classes), create_accelerator(recipe.train))
    batches, steps = Batches(recipe, data, (), with_masks=False), itertools.count()
    return lambda: trainer.step(batches[next(steps)])


def seconds(step: Step) -> float:
    start = time.perf_counter()
    step()
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--size", type=int, nargs=2, default=(640, 384), metavar=("WIDTH", "HEIGHT"))
    parser.add_argument("--batch", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--amp", action="store_true", help="Run torchvision's loop under BF16 autocast.")
    options = parser.parse_args()

    data = open_dataset(options.data, "train")
    same = [f"model.input_size={list(options.size)}", f"train.batch={options.batch}", "train.optimizer=sgd"]
    same += [f"train.learning_rate={LEARNING_RATE}", "train.warmup=0", "train.weight_decay=1.0e-4"]
    same += ["train.clip_norm=null", "crops.zoom=[1, 1]", "crops.on_object=0"]
    plain, godiff = (load_recipe(name, same) for name in ("frcnn-r50-baseline", "frcnn-r50-godiff"))
    device = create_accelerator(plain.train).device
    peer = f"torchvision, {'BF16' if options.amp else 'FP32'}"
    ours, with_pairs, with_csn = "godiff-edge", "+ rendered pairs", "+ CSN and its loss"
    steps = {
        peer: reference_step(plain, data, device, options.amp),
        ours: our_step(plain, data),
        with_pairs: our_step(godiff.model_copy(update={"csn": None}), data),
        with_csn: our_step(godiff, data),
    }
    for step in steps.values():
        step()  # The first one chooses kernels and allocates.
    times: dict[str, list[float]] = {name: [] for name in steps}
    for name in [peer, ours, *[with_pairs, with_csn] * PAIRED_PER_ROUND] * options.rounds:
        times[name].append(seconds(steps[name]))

    means = {name: sum(values) / len(values) for name, values in times.items()}
    width, height = options.size
    print(f"{width}x{height}, batch {options.batch}, {device}, {torch.get_num_threads()} threads\n")
    print("| Loop | Steps | Seconds a step | Images a second | Against torchvision |\n|---|---|---|---|---|")
    for name, mean in means.items():
        rate, ratio = options.batch / mean, means[peer] / mean
        print(f"| {name} | {len(times[name])} | {mean:.3f} | {rate:.2f} | {ratio:.2f}x |")
    print(f"\nCSN and its loss change a step by {means[with_csn] / means[with_pairs] - 1:+.1%}.")


if __name__ == "__main__":
    main()
