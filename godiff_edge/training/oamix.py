"""OA-Mix, the augmentation of OA-DG (Lee et al., AAAI 2024): many styles in one image, objects kept legible.

Each region of the image goes through its own random operations, and the result is blended with the original,
more gently over objects that are hard to see. The labels never change.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from PIL import Image as Picture
from PIL import ImageEnhance, ImageOps
from scipy.special import ndtr

from godiff_edge.data.records import Boxes, Image
from godiff_edge.training.recipe import OAMix
from godiff_edge.weather.camera import log_uniform

Map = NDArray[np.float32]  # [height, width]
Window = tuple[slice, slice]  # Rows and columns.
Operation = Callable[[Image, float], Image]  # Takes a strength in 0..1.

_SOFTNESS = 0.2  # The blur of a box's mask, as a share of its sides.
_LOW_SALIENCY = 10  # On 0..255.
_GENTLE_SHARE = 0.5  # The most of the augmented image that covers an object of low saliency.
_TRIES = 20  # To place a rectangle clear of the others.

_COLOUR: list[Callable[[Picture.Image, float], Picture.Image]] = [
    lambda picture, _: ImageOps.autocontrast(picture),
    lambda picture, _: ImageOps.equalize(picture),
    lambda picture, strength: ImageOps.posterize(picture, max(1, 4 - int(4 * strength))),
    lambda picture, strength: ImageOps.solarize(picture, int(256 * (1 - strength))),
]
_MORE_COLOUR: list[Callable[[Picture.Image, float], Picture.Image]] = [
    lambda picture, _: ImageOps.invert(picture),
    lambda picture, strength: ImageEnhance.Color(picture).enhance(0.1 + 1.8 * strength),
    lambda picture, strength: ImageEnhance.Contrast(picture).enhance(0.1 + 1.8 * strength),
    lambda picture, strength: ImageEnhance.Brightness(picture).enhance(0.1 + 1.8 * strength),
    lambda picture, strength: ImageEnhance.Sharpness(picture).enhance(0.1 + 1.8 * strength),
]
_WARPS = ("rotate", "shear", "shift")


@dataclass(frozen=True)
class SoftBox:
    box: Boxes  # [4]
    window: Window  # Beyond it, the mask is zero.
    mask: Map  # Of the window.


def oamix(image: Image, boxes: Boxes, settings: OAMix, rng: Generator) -> tuple[Image, Boxes]:
    """The mixed image, and the rectangles in it that were given a style or a blend of their own."""
    size = image.shape[1], image.shape[0]
    objects = [soft_box(box, size) for box in boxes]
    colours = _COLOUR + _MORE_COLOUR if settings.more_colour else _COLOUR
    operations: list[Operation] = [partial(_recolour, change) for change in colours]
    operations += [
        partial(form, kind, objects, rng) for form in (warp_objects, warp_background) for kind in _WARPS
    ]
    regions = _rectangles(size, int(rng.integers(1, 3)), 0.01, rng)
    augmented = np.zeros(image.shape, np.float32)
    for weight in rng.dirichlet(np.ones(settings.chains)):
        augmented += np.float32(weight) * _chain(image, regions, operations, rng)
    faint = [each for each in objects if saliency(image, each.box) <= _LOW_SALIENCY]
    extras = _rectangles(size, min(max(len(faint), 1), 5), 0.005, rng)
    shares = blend_shares(size, faint, extras, rng)
    mixed = _blend(image.astype(np.float32), augmented, shares)
    return np.rint(mixed).astype(np.uint8), np.concatenate([regions, extras])


def soft_box(box: Boxes, size: tuple[int, int]) -> SoftBox:
    """A box under a Gaussian blur, which is the product of one profile along each axis."""
    spans, profiles = [], []
    for low, high, limit in ((box[1], box[3], size[1]), (box[0], box[2], size[0])):
        sigma = max(_SOFTNESS * (high - low), 0.1)
        span = slice(int(np.clip(low - 3 * sigma, 0, limit - 1)), int(min(high + 3 * sigma + 1, limit)))
        centres = np.arange(span.start, span.stop) + 0.5
        spans.append(span)
        profiles.append(np.float32(ndtr((centres - low) / sigma) - ndtr((centres - high) / sigma)))
    return SoftBox(box, (spans[0], spans[1]), np.outer(profiles[0], profiles[1]))


def saliency(image: Image, box: Boxes) -> float:
    """The mean over the box of its spectral-residual saliency (Hou and Zhang, CVPR 2007), on 0..255."""
    patch = image[_window(box)]
    if min(patch.shape[:2]) < 4 or patch.min() == patch.max():
        return 0.0
    spectrum = np.fft.fft2(cv2.resize(cv2.cvtColor(patch, cv2.COLOR_RGB2GRAY), (64, 64)).astype(float))
    amplitude = np.log1p(np.abs(spectrum))
    residual = np.exp(amplitude - cv2.blur(amplitude, (3, 3)) + 1j * np.angle(spectrum))
    energy = cv2.GaussianBlur(np.abs(np.fft.ifft2(residual)), (5, 5), 8) ** 2
    return float(255 * energy.mean() / energy.max())


def blend_shares(size: tuple[int, int], faint: Sequence[SoftBox], extras: Boxes, rng: Generator) -> Map:
    """How much of the augmented image each pixel takes. Where parts overlap, their shares are averaged."""
    parts: list[tuple[Window, Map | float, float]] = [
        (each.window, each.mask, rng.uniform(0, _GENTLE_SHARE)) for each in faint
    ]
    for box in extras:
        is_gentle = any(_touch(box, each.box) for each in faint)
        parts.append((_window(box), 1.0, rng.uniform(0, _GENTLE_SHARE if is_gentle else 1)))
    total, cover = np.zeros((2, size[1], size[0]), np.float32)
    for window, mask, share in parts:
        total[window] += mask * share
        cover[window] += mask
    total += np.maximum(1 - cover, 0) * rng.random()
    total /= np.maximum(cover, 1)
    return total


def warp_objects(
    kind: str, objects: Sequence[SoftBox], rng: Generator, image: Image, strength: float
) -> Image:
    """Warp each object about its own centre, and blend it in through its mask."""
    result = image.copy()
    for each in objects:
        corner = np.array([each.window[1].start, each.window[0].start])
        centre, sides = (each.box[:2] + each.box[2:]) / 2 - corner, each.box[2:] - each.box[:2]
        warped = _warp(image[each.window], _affine(kind, strength, centre, sides, rng))
        result[each.window] = _blend(result[each.window], warped, each.mask)
    return result


def warp_background(
    kind: str, objects: Sequence[SoftBox], rng: Generator, image: Image, strength: float
) -> Image:
    """Warp everything, but keep the original wherever an object is or would land."""
    covered = np.zeros(image.shape[:2], np.float32)
    for each in objects:
        # A mask is a half on its box's edge. Doubled, it keeps the whole object and leaves no ghost of it.
        covered[each.window] = np.maximum(covered[each.window], np.minimum(2 * each.mask, 1))
    sides = np.array(image.shape[1::-1])
    matrix = _affine(kind, strength, sides / 2, sides, rng)
    return _blend(_warp(image, matrix), image, np.maximum(covered, _warp(covered, matrix)))


def _chain(image: Image, regions: Boxes, operations: Sequence[Operation], rng: Generator) -> Image:
    for _ in range(rng.integers(1, 4)):
        rest, *versions = (
            operations[index](image, rng.uniform(0.01, 1))
            for index in rng.integers(len(operations), size=len(regions) + 1)
        )
        for box, version in zip(regions, versions, strict=True):
            rest[_window(box)] = version[_window(box)]
        image = rest
    return image


def _recolour(
    change: Callable[[Picture.Image, float], Picture.Image], image: Image, strength: float
) -> Image:
    return np.array(change(Picture.fromarray(image), strength))


def _affine(kind: str, strength: float, centre: NDArray[Any], sides: NDArray[Any], rng: Generator) -> Map:
    amount, axis = strength * rng.choice([-1, 1]), rng.integers(2)
    matrix = cv2.getRotationMatrix2D(centre.tolist(), 30 * amount if kind == "rotate" else 0, 1)
    if kind == "shear":
        matrix[axis, 1 - axis], matrix[axis, 2] = 0.3 * amount, -0.3 * amount * centre[1 - axis]
    elif kind == "shift":
        matrix[axis, 2] = amount * sides[axis] / 3
    return matrix


def _warp(values: NDArray[Any], matrix: Map) -> NDArray[Any]:
    return cv2.warpAffine(values, matrix, values.shape[1::-1], borderMode=cv2.BORDER_REFLECT)


def _blend(under: NDArray[Any], over: NDArray[Any], shares: Map) -> NDArray[Any]:
    return cv2.blendLinear(under, over, 1 - shares, shares)


def _rectangles(size: tuple[int, int], count: int, least_area: float, rng: Generator) -> Boxes:
    """Up to `count` that don't overlap, each of up to a tenth of the image."""
    placed: list[Boxes] = []
    for _ in range(_TRIES):
        area, aspect = rng.uniform(least_area, 0.1) * size[0] * size[1], log_uniform(rng, 1 / 3, 3)
        sides = np.clip(np.sqrt([area * aspect, area / aspect]).round(), 1, size)
        corner = rng.integers((size - sides + 1).astype(int))
        box = np.concatenate([corner, corner + sides], dtype=np.float32)
        if not any(_touch(box, other) for other in placed):
            placed.append(box)
        if len(placed) == count:
            break
    return np.stack(placed)


def _touch(first: Boxes, second: Boxes) -> bool:
    return bool((np.minimum(first[2:], second[2:]) > np.maximum(first[:2], second[:2])).all())


def _window(box: Boxes) -> Window:
    left, top, right, bottom = np.rint(box).astype(int)
    return slice(top, bottom), slice(left, right)
