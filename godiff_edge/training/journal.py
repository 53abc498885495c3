"""What a person looks at during and after a training: the log, the curves and the first batches."""

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from torch.utils.tensorboard import SummaryWriter

from godiff_edge.data.drawing import IGNORED_COLOUR, class_colours, contact_sheet, draw_boxes
from godiff_edge.data.images import write_image
from godiff_edge.files import write_text
from godiff_edge.training.batches import Batch

METRICS_FILE, CURVES_FOLDER, BATCHES_PICTURE = "metrics.jsonl", "tensorboard", "batches.jpg"
_PICTURED_CROPS = 24


class Journal:
    def __init__(self, folder: Path, rows: list[dict[str, float]], done: int) -> None:
        """`rows` are those up to step `done`. Whatever a crashed attempt logged after that is dropped."""
        self.path, self.rows = folder / METRICS_FILE, rows
        write_text(self.path, "".join(json.dumps(row) + "\n" for row in rows))
        self.curves = SummaryWriter(folder / CURVES_FOLDER, purge_step=done + 1)
        self.pending: dict[str, list[float]] = defaultdict(list)

    def add(self, values: Mapping[str, float]) -> None:
        for name, value in values.items():
            self.pending[name].append(value)

    def write(self, step: int) -> dict[str, float]:
        """Log the means of what was added since the last row."""
        means = {name: float(np.mean(values)) for name, values in self.pending.items()}
        self.pending.clear()
        self.rows.append({"step": step, **means})
        with self.path.open("a", encoding="utf-8") as log:
            log.write(json.dumps(self.rows[-1]) + "\n")
        for name, value in means.items():
            self.curves.add_scalar(name, value, step)
        return means

    def close(self) -> None:
        self.curves.close()


def draw_batches(folder: Path, batches: Sequence[Batch], classes: Sequence[str]) -> None:
    """The crops as the detector gets them. Ignored regions are grey."""
    pictures = []
    for batch in batches:
        for image, target in zip(batch.images.numpy(), batch.targets, strict=True):
            image = draw_boxes(image, target.ignored.numpy(), colours=[IGNORED_COLOUR] * len(target.ignored))
            labels = target.labels.tolist()
            names = [classes[label] for label in labels]
            pictures.append(draw_boxes(image, target.boxes.numpy(), names, class_colours(labels)))
    write_image(folder / BATCHES_PICTURE, contact_sheet(pictures[:_PICTURED_CROPS]))
