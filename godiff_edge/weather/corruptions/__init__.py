"""The 15 common corruptions of Cityscapes-C (Hendrycks and Dietterich 2019; Michaelis et al. 2019).

Names and strengths are those of the `imagecorruptions` package, against which the tests hold them.
"""

from collections.abc import Callable
from numbers import Integral

import numpy as np

from godiff_edge.data.images import check_image
from godiff_edge.data.records import Image
from godiff_edge.errors import UserError, suggestion
from godiff_edge.weather.corruptions import blur, digital, frost, noise, outdoors

SEVERITIES = (1, 2, 3, 4, 5)
MAX_SIDE = 16384  # OpenCV addresses pixels with 16 bits when it remaps.

# Each takes a contiguous image, the severity less one, and the only source of chance.
_Corruption = Callable[[Image, int, np.random.Generator], Image]
_BY_GROUP: dict[str, tuple[_Corruption, ...]] = {
    "noise": (noise.gaussian_noise, noise.shot_noise, noise.impulse_noise),
    "blur": (blur.defocus_blur, blur.glass_blur, blur.motion_blur, blur.zoom_blur),
    "weather": (outdoors.snow, frost.frost, outdoors.fog, outdoors.brightness),
    "digital": (digital.contrast, digital.elastic_transform, digital.pixelate, digital.jpeg_compression),
}
_BY_NAME = {function.__name__: function for group in _BY_GROUP.values() for function in group}

GROUPS = {group: tuple(function.__name__ for function in members) for group, members in _BY_GROUP.items()}
CORRUPTIONS = tuple(_BY_NAME)


def corrupt(image: Image, name: str, severity: int, seed: int = 0) -> Image:
    """A corrupted copy of an RGB `uint8` image. The same arguments give the same pixels."""
    if name not in CORRUPTIONS:
        raise UserError(f"There is no corruption {name!r}. {suggestion(str(name), CORRUPTIONS)}")
    if severity not in SEVERITIES:
        raise UserError(f"The severity is a whole number from 1 to 5, not {severity!r}.")
    if not isinstance(seed, Integral) or seed < 0:
        raise UserError(f"The seed is a whole number from 0 up, not {seed!r}.")
    image = check_image(image)
    if max(image.shape) > MAX_SIDE:
        raise UserError(
            f"Corruptions take images of up to {MAX_SIDE} pixels a side, "
            f"not {image.shape[1]}x{image.shape[0]}."
        )
    return _BY_NAME[name](image, int(severity) - 1, np.random.default_rng(int(seed)))
