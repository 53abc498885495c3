"""Frames of plain rectangles and a detector that finds them by colour, so that every score is known."""

import json

import cv2
import numpy as np

from godiff_edge.data.images import write_image
from godiff_edge.runtime.predictor import Predictor

SIZE = (96, 64)
CLASSES = ("car", "person")  # Red and green.
CAR, PERSON = (8, 8, 40, 32), (56, 16, 72, 56)


class ColourBackend:
    """A blob's score is its brightness. Blobs no brighter than `blind_below` are not seen."""

    name, details = "fake", {"fake": "1.0"}

    def __init__(self, blind_below, masks):
        self.blind_below, self.masks, self.calls = blind_below, masks, 0

    def run(self, images):
        self.calls += 1
        batch, most = len(images), 20
        boxes, scores = np.zeros((batch, most, 4), "f"), np.zeros((batch, most), "f")
        labels, count = np.zeros((batch, most), np.int32), np.zeros(batch, np.int32)
        for index, image in enumerate(images.astype(int)):
            rows = []
            for label in range(len(CLASSES)):
                excess = image[..., label] - image[..., 2]
                stats = cv2.connectedComponentsWithStats((excess > self.blind_below).astype(np.uint8))[2]
                for x, y, w, h, _ in stats[1:][stats[1:, 4] >= 30]:
                    rows.append((excess[y : y + h, x : x + w].max() / 255, label, (x, y, x + w, y + h)))
            for row, values in enumerate(sorted(rows, reverse=True)[:most]):
                scores[index, row], labels[index, row], boxes[index, row] = values
                count[index] += 1
        outputs = {"boxes": boxes, "scores": scores, "labels": labels, "count": count}
        if self.masks:
            outputs["masks"] = np.zeros((batch, most, 8, 8), "f")
            outputs["masks"][..., 4:] = 1  # The right half of each box.
        return outputs


def detector(blind_below=20, masks=False, classes=CLASSES, **options):
    options = {"source_domain": "daytime-sunny", "model_hash": str(blind_below)} | options
    return Predictor(ColourBackend(blind_below, masks), classes, SIZE, **options)


def picture(car=255, person=255):
    """The two objects, at those brightnesses."""
    image = np.zeros((SIZE[1], SIZE[0], 3), np.uint8)
    for channel, ((x1, y1, x2, y2), brightness) in enumerate([(CAR, car), (PERSON, person)]):
        image[y1:y2, x1:x2, channel] = brightness
    return image


def write_set(folder, pictures, classes=CLASSES, ids=(1, 2), boxes=(CAR, PERSON), prefix="frame", **fields):
    """A COCO set in which every frame is labelled with `boxes`, one for each class, seen or not."""
    (folder / "images").mkdir(parents=True)
    images, annotations = [], []
    for index, image in enumerate(pictures):
        name = f"{prefix}{index}.png"
        write_image(folder / "images" / name, image)
        images.append({"id": index, "file_name": name, "width": SIZE[0], "height": SIZE[1]})
        for category, (x1, y1, x2, y2) in zip(ids, boxes, strict=False):
            box = {"bbox": [x1, y1, x2 - x1, y2 - y1], "category_id": category, **fields}
            annotations.append({"id": len(annotations), "image_id": index, **box})
    categories = [{"id": id_, "name": name} for id_, name in zip(ids, classes, strict=True)]
    content = {"images": images, "annotations": annotations, "categories": categories}
    (folder / "annotations.json").write_text(json.dumps(content))
    return folder
