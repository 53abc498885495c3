"""One small set, written in each format from the formats' own descriptions and without the product's code."""

import json
from dataclasses import dataclass, field

import numpy as np
import PIL.Image
import yaml

CLASSES = ["car", "person", "truck"]


@dataclass
class Frame:
    name: str
    objects: list = field(default_factory=list)  # Of (class, (x1, y1, x2, y2)), in whole pixels.
    size: tuple = (64, 48)
    tags: dict = field(default_factory=dict)


FRAMES = [
    Frame("a", [("car", (4, 6, 30, 20)), ("person", (40, 10, 48, 40))]),
    Frame("b", [("truck", (0, 0, 64, 48))]),
    Frame("c"),
]


def put(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content if isinstance(content, str) else json.dumps(content, indent=1), encoding="utf-8")
    return path


def put_images(folder, frames, suffix=".jpg"):
    folder.mkdir(parents=True, exist_ok=True)
    for frame in frames:
        rng = np.random.default_rng(list(f"{folder}{frame.name}".encode()))
        pixels = rng.integers(0, 256, (*frame.size[::-1], 3), np.uint8)
        PIL.Image.fromarray(pixels).save(folder / f"{frame.name}{suffix}")


def coco_content(frames=FRAMES):
    objects = [(number, *entry) for number, frame in enumerate(frames, 1) for entry in frame.objects]
    return {
        "images": [
            {"id": number, "file_name": f"{f.name}.jpg", "width": f.size[0], "height": f.size[1], **f.tags}
            for number, f in enumerate(frames, 1)
        ],
        "annotations": [
            {
                "id": id,
                "image_id": image,
                "category_id": CLASSES.index(name) + 1,
                "bbox": [x1, y1, x2 - x1, y2 - y1],
            }
            for id, (image, name, (x1, y1, x2, y2)) in enumerate(objects, 1)
        ],
        "categories": [{"id": id, "name": name} for id, name in enumerate(CLASSES, 1)],
    }


def coco(root, frames=FRAMES):
    put_images(root / "images", frames)
    return put(root / "annotations.json", coco_content(frames))


def voc(root, frames=FRAMES, labels="Annotations", images="JPEGImages"):
    put_images(root / images, frames)
    for frame in frames:
        objects = "".join(
            f"<object><name>{name}</name><bndbox><xmin>{x1 + 1}</xmin><ymin>{y1 + 1}</ymin>"
            f"<xmax>{x2}</xmax><ymax>{y2}</ymax></bndbox></object>\n"
            for name, (x1, y1, x2, y2) in frame.objects
        )
        size = f"<size><width>{frame.size[0]}</width><height>{frame.size[1]}</height></size>"
        text = f"<annotation>\n<filename>{frame.name}.jpg</filename>{size}\n{objects}</annotation>\n"
        put(root / labels / f"{frame.name}.xml", text)
    return root / labels / f"{frames[0].name}.xml"


def yolo(root, frames=FRAMES, labels="labels", images="images", class_list=True):
    put_images(root / images, frames)
    for frame in frames:
        width, height = frame.size
        rows = [
            f"{CLASSES.index(name)} {(x1 + x2) / 2 / width} {(y1 + y2) / 2 / height} "
            f"{(x2 - x1) / width} {(y2 - y1) / height}\n"
            for name, (x1, y1, x2, y2) in frame.objects
        ]
        put(root / labels / f"{frame.name}.txt", "".join(rows))
    if class_list:
        put(root / "classes.txt", "\n".join(CLASSES) + "\n")
    return root / labels / f"{frames[0].name}.txt"


def yolo_yaml(root, frames=FRAMES):
    first = yolo(root, frames, "labels/val", "images/val", class_list=False)
    put(root / "data.yaml", yaml.safe_dump({"val": "images/val", "names": dict(enumerate(CLASSES))}))
    return first


def scalabel_labels(frame):
    return [
        {"id": str(id), "category": name, "box2d": {"x1": x1, "y1": y1, "x2": x2 - 1, "y2": y2 - 1}}
        for id, (name, (x1, y1, x2, y2)) in enumerate(frame.objects)
    ]


def bdd(root, frames=FRAMES, split="val"):
    put_images(root / "images/100k" / split, frames)
    content = [
        {"name": f"{f.name}.jpg", "attributes": f.tags, "labels": scalabel_labels(f) or None} for f in frames
    ]
    return put(root / f"labels/det_20/det_{split}.json", content)


def bdd_per_image(root, frames=FRAMES):
    put_images(root / "images/100k/val", frames)
    for frame in frames:
        content = {
            "name": frame.name,
            "frames": [{"objects": scalabel_labels(frame)}],
            "attributes": frame.tags,
        }
        put(root / f"labels/100k/val/{frame.name}.json", content)
    return root / f"labels/100k/val/{frames[0].name}.json"


def cityscapes(root, frames=FRAMES, split="val"):
    for number, frame in enumerate(frames):
        city = "aachen" if number == 0 else "bonn"
        put_images(root / "leftImg8bit" / split / city, [frame], "_leftImg8bit.png")
        objects = [
            {"label": name, "polygon": [[x1, y1], [x2 - 1, y1], [x2 - 1, y2 - 1], [x1, y2 - 1]]}
            for name, (x1, y1, x2, y2) in [("road", (0, 0, *frame.size)), *frame.objects]
        ]
        content = {"imgWidth": frame.size[0], "imgHeight": frame.size[1], "objects": objects}
        put(root / "gtFine" / split / city / f"{frame.name}_gtFine_polygons.json", content)
    return root / "gtFine" / split / "aachen" / f"{frames[0].name}_gtFine_polygons.json"


def kitti(root, frames=FRAMES):
    put_images(root / "training/image_2", frames, ".png")
    for frame in frames:
        rows = [
            f"{name} 0.00 0 -1.5 {' '.join(map(str, box))} 1 2 3 4 5 6 -1.5\n" for name, box in frame.objects
        ]
        put(root / f"training/label_2/{frame.name}.txt", "".join(rows))
        put(root / f"training/calib/{frame.name}.txt", "P0:" + " 7.2e+02" * 12 + "\n")
    return root / f"training/label_2/{frames[0].name}.txt"


def cvat(root, frames=FRAMES):
    put_images(root / "images", frames)
    images = [
        f'<image id="{id}" name="{f.name}.jpg" width="{f.size[0]}" height="{f.size[1]}">\n'
        + "".join(
            f'<box label="{n}" xtl="{b[0]}" ytl="{b[1]}" xbr="{b[2]}" ybr="{b[3]}"/>\n' for n, b in f.objects
        )
        + "</image>\n"
        for id, f in enumerate(frames)
    ]
    labels = "".join(f"<label><name>{name}</name></label>" for name in CLASSES)
    meta = f"<version>1.1</version><meta><task><labels>{labels}</labels></task></meta>"
    return put(root / "annotations.xml", f"<annotations>\n{meta}\n{''.join(images)}</annotations>\n")


WRITERS = [coco, voc, yolo, yolo_yaml, bdd, bdd_per_image, cityscapes, kitti, cvat]


def contents(dataset):
    """A set in the terms of `expected`."""
    return {
        sample.path.stem.removesuffix("_leftImg8bit").lower(): [
            (dataset.classes[label], tuple(round(value, 3) for value in box))
            for label, box in zip(sample.labels, sample.boxes.tolist(), strict=True)
        ]
        for sample in dataset.samples
    }


def expected(frames=FRAMES):
    return {frame.name.lower(): frame.objects for frame in frames}


def change(path, old, new):
    text = path.read_text()
    assert old in text
    path.write_text(text.replace(old, new, 1))
