"""What a frozen vision transformer sees in each source frame, worked out once before training."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from timm.data.constants import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from torch import Tensor

from godiff_edge.data.images import read_sample
from godiff_edge.data.letterbox import fitted_size
from godiff_edge.data.records import Dataset, Sample
from godiff_edge.errors import UserError
from godiff_edge.files import atomic
from godiff_edge.progress import progress
from godiff_edge.training.recipe import Teacher

CHANNELS = 64  # Of the teacher's, the principal components that are kept.
_VIEW = (644, 364)  # Pixels: a frame is fitted into this.
_FRAMES_TO_FIT = 2000  # Their whole features are held in memory: 1.8 GB from DINOv2-small.
_OBJECTS_PER_CLASS, _PATCHES_PER_OBJECT, _PATCHES_PER_FRAME = 2000, 2, 5

Seen = tuple[Sample, tuple[int, int], Tensor]  # A frame, its size, and its features [rows, columns, C].


def taught_frames(data: Dataset, teacher: Teacher) -> list[Sample]:
    """In a large set, those that training draws most often: the frames with many or rare objects."""
    counts = np.bincount(np.concatenate([sample.labels for sample in data.samples]))
    worth = np.array([(1 / counts[sample.labels]).sum() for sample in data.samples])
    return [data.samples[index] for index in sorted(np.argsort(-worth, kind="stable")[: teacher.frames])]


@torch.inference_mode()
def write_features(
    path: Path, teacher: Teacher, data: Dataset, device: torch.device, precision: torch.dtype
) -> None:
    """Store float16 [frames, rows, columns, CHANNELS] for `taught_frames`. An unreadable one has zeros."""
    model, samples = _load(teacher.model).to(device, precision), taught_frames(data, teacher)
    seen = _look(model, samples)
    first = list(islice(seen, _FRAMES_TO_FIT))
    if not first:
        raise UserError(f"No image of {data.name} could be read.")
    mean, components = _principal_components(first)
    row_of = {sample: row for row, sample in enumerate(samples)}
    stored = np.zeros((len(samples), *first[0][2].shape[:2], CHANNELS), np.float16)
    for sample, _, features in chain(first, seen):
        stored[row_of[sample]] = ((features.float() - mean) @ components).numpy()
    with atomic(path) as scratch:
        np.save(scratch, stored)


def _load(name: str) -> Any:
    from transformers import AutoModel

    try:
        model = AutoModel.from_pretrained(name, trust_remote_code=False).eval()
    except Exception as error:  # The hub client, its HTTP library and safetensors each raise their own kinds.
        raise UserError(
            f"The teacher '{name}' could not be loaded: {str(error).strip().partition(chr(10))[0]}\n"
            "It comes from huggingface.co, or from the cache that HF_HOME points at. "
            "Name a folder with --set teacher.model=FOLDER, or do without it with --set teacher=null."
        ) from None
    if not model.config.model_type.startswith("dinov2") or model.config.hidden_size < CHANNELS:
        raise UserError(f"teacher.model must be a DINOv2 of {CHANNELS} channels or more, unlike '{name}'.")
    return model


def _look(model: Any, samples: Sequence[Sample]) -> Iterator[Seen]:
    patch = model.config.patch_size
    mean, std = (255 * torch.tensor(each) for each in (IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD))
    for sample in progress(samples, "teacher"):
        with suppress(UserError):  # Training names the unreadable ones.
            frame = read_sample(sample)
            size = frame.shape[1], frame.shape[0]
            columns, rows = (max(1, round(side / patch)) for side in fitted_size(size, _VIEW))
            smoothing = cv2.INTER_AREA if size[0] > columns * patch else cv2.INTER_LINEAR
            view = cv2.resize(frame, (columns * patch, rows * patch), interpolation=smoothing)
            pixels = ((torch.from_numpy(view) - mean) / std).permute(2, 0, 1)[None]
            tokens = model(pixels.to(model.device, model.dtype)).last_hidden_state[:, -rows * columns :]
            # Frames of every shape share one grid, on which a position is a fraction of the frame.
            grid = tokens.unflatten(1, (rows, columns)).permute(0, 3, 1, 2).float()
            grid = F.interpolate(grid, (_VIEW[1] // patch, _VIEW[0] // patch), mode="bilinear")
            yield sample, size, grid[0].permute(1, 2, 0).half().cpu()


def _principal_components(seen: Sequence[Seen]) -> tuple[Tensor, Tensor]:
    """Fitted mostly on objects, each class alike, or road and sky would take them all. Half whitened."""
    counts = np.bincount(np.concatenate([sample.labels for sample, _, _ in seen]))
    rng, patches = np.random.default_rng(0), []
    for sample, size, features in seen:
        grid: NDArray[np.int64] = np.array(features.shape[:2])
        for (left, top, right, bottom), label in zip(sample.boxes, sample.labels, strict=True):
            if rng.random() < _OBJECTS_PER_CLASS / counts[label]:
                points = rng.uniform((top, left), (bottom, right), (_PATCHES_PER_OBJECT, 2)) / size[::-1]
                patches += [
                    features[row, column] for row, column in np.clip(points * grid, 0, grid - 1).astype(int)
                ]
        patches += list(features.flatten(0, 1)[rng.integers(grid.prod(), size=_PATCHES_PER_FRAME)])
    chosen = torch.stack(patches).float()
    variances, directions = torch.linalg.eigh(chosen.T.cov())
    # A set of a few frames has fewer directions than CHANNELS, and the others must not be blown up.
    spread = variances[-CHANNELS:].clamp(min=1e-4 * variances[-1].item() + 1e-12)
    return chosen.mean(0), directions[:, -CHANNELS:] / spread**0.25
