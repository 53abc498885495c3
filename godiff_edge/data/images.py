"""Image files, decoded to the picture that a viewer shows: upright, 8-bit RGB, on white."""

import io
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import PIL.Image
from PIL import ExifTags, ImageCms
from PIL.Image import Transpose

from godiff_edge.data.records import Image, Sample
from godiff_edge.errors import UserError
from godiff_edge.files import atomic

IMAGE_SUFFIXES = frozenset(
    [".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".webp", ".tif", ".tiff", ".gif", ".ppm", ".pgm", ".avif"]
)
MAX_PIXELS = 80_000_000  # An 8K frame has 33 million.

# Pillow knows others too, and opens some of them by starting a program.
_FORMATS = ("JPEG", "PNG", "BMP", "WEBP", "TIFF", "GIF", "PPM", "AVIF")
_JPEG_END = b"\xff\xd9"
_TURNS = {  # By EXIF orientation. From 5 on, width and height change places.
    2: Transpose.FLIP_LEFT_RIGHT,
    3: Transpose.ROTATE_180,
    4: Transpose.FLIP_TOP_BOTTOM,
    5: Transpose.TRANSPOSE,
    6: Transpose.ROTATE_270,
    7: Transpose.TRANSVERSE,
    8: Transpose.ROTATE_90,
}


def read_image(path: Path | str) -> Image:
    with _opened(Path(path)) as picture:
        turn = _TURNS.get(_orientation(picture))
        if picture.format == "JPEG" and picture.mode == "RGB" and turn is None:
            # OpenCV gives the same pixels in half the time, but some versions pad a cut-off file with grey.
            raw, flags = Path(path).read_bytes(), cv2.IMREAD_COLOR | cv2.IMREAD_IGNORE_ORIENTATION
            whole = raw.endswith(_JPEG_END)
            if whole and (pixels := cv2.imdecode(np.frombuffer(raw, np.uint8), flags)) is not None:
                return cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB, dst=pixels)
        rgb = _to_rgb(picture)
        return np.array(rgb if turn is None else rgb.transpose(turn))


def read_sample(sample: Sample) -> Image:
    """The sample's image, provided that its labels fit it."""
    if sample.fault:
        raise UserError(sample.fault)
    image = read_image(sample.path)
    if mismatch := size_mismatch(sample, (image.shape[1], image.shape[0])):
        raise UserError(f"{sample.path}: {mismatch}")
    return image


def size_mismatch(sample: Sample, size: tuple[int, int]) -> str | None:
    if sample.size is None:
        outside = (sample.boxes[:, :2] >= size).any()
        return (
            f"a box lies outside the image, which is {size[0]}x{size[1]}. Was it resized?"
            if outside
            else None
        )
    if tuple(sample.size) == size:
        return None
    message = f"the image is {size[0]}x{size[1]}, but its labels are for {sample.size[0]}x{sample.size[1]}."
    if tuple(sample.size) == size[::-1]:
        message += " Boxes must be drawn on the image as a viewer shows it, after its EXIF rotation."
    return message


def image_size(path: Path) -> tuple[int, int]:
    """The upright width and height, without decoding the pixels."""
    with _opened(path) as picture:
        return _upright_size(picture)


def verify_image(path: Path) -> tuple[int, int]:
    """The upright size of a file that decodes to its end."""
    with _opened(path) as picture:
        size = _upright_size(picture)
        picture.draft(None, (1, 1))  # A JPEG is then read in full, but made at an eighth of its size.
        picture.load()
        return size


def check_image(array: Any) -> Image:
    """Refuse anything but an RGB uint8 array within the pixel limit."""
    if not isinstance(array, np.ndarray):
        raise UserError(f"An image must be a NumPy array of RGB uint8, not {type(array).__name__}.")
    if array.dtype != np.uint8 or array.ndim != 3 or array.shape[2] != 3 or not array.size:
        raise UserError(
            f"An image must be RGB uint8 of shape (height, width, 3), not {array.dtype} {array.shape}."
        )
    _check_pixels("The image", array.shape[1], array.shape[0])
    return np.ascontiguousarray(array)


def write_image(path: Path, image: Image) -> None:
    """Write atomically, in the format that the suffix names."""
    if path.suffix.lower() not in IMAGE_SUFFIXES or not cv2.haveImageWriter(f"image{path.suffix}"):
        raise UserError(f"{path}: images can't be written as '{path.suffix}'. Use .jpg or .png.")
    _, encoded = cv2.imencode(path.suffix, cv2.cvtColor(check_image(image), cv2.COLOR_RGB2BGR))
    with atomic(path) as scratch:
        scratch.write_bytes(encoded.tobytes())


def encode_jpeg(image: Image, quality: int) -> bytes:
    options = [cv2.IMWRITE_JPEG_QUALITY, quality]
    return cv2.imencode(".jpg", cv2.cvtColor(image, cv2.COLOR_RGB2BGR), options)[1].tobytes()


def through_jpeg(image: Image, quality: int) -> Image:
    encoded = np.frombuffer(encode_jpeg(image, quality), np.uint8)
    return cv2.cvtColor(cv2.imdecode(encoded, cv2.IMREAD_COLOR), cv2.COLOR_BGR2RGB)


@contextmanager
def _opened(path: Path) -> Iterator[PIL.Image.Image]:
    try:
        with PIL.Image.open(path, formats=_FORMATS) as picture:
            _check_pixels(str(path), *picture.size)
            yield picture
    except FileNotFoundError:
        raise UserError(f"{path} does not exist.") from None
    except PIL.UnidentifiedImageError:
        raise UserError(f"{path} is not an image in a known format ({', '.join(_FORMATS)}).") from None
    except PIL.Image.DecompressionBombError:
        raise UserError(f"{path} has more than {MAX_PIXELS:,} pixels, the limit for an image.") from None
    except (OSError, ValueError, SyntaxError, EOFError, RuntimeError, ImageCms.PyCMSError) as error:
        raise UserError(f"{path} can't be read as an image: {error}") from None


def _check_pixels(name: str, width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise UserError(
            f"{name} is {width}x{height}: more than {MAX_PIXELS:,} pixels, the limit for an image."
        )


def _upright_size(picture: PIL.Image.Image) -> tuple[int, int]:
    return picture.size[::-1] if _orientation(picture) in (5, 6, 7, 8) else picture.size


def _orientation(picture: PIL.Image.Image) -> int:
    # Pillow turns a TIFF itself, and would decode a whole PNG in search of EXIF after the pixels.
    if picture.format == "TIFF" or (picture.format == "PNG" and "exif" not in picture.info):
        return 1
    try:
        return picture.getexif().get(ExifTags.Base.Orientation, 1)
    except (SyntaxError, struct.error):  # A viewer passes over damaged EXIF.
        return 1


def _to_rgb(picture: PIL.Image.Image) -> PIL.Image.Image:
    if picture.mode[0] in "IF":  # Pillow's own conversion clips these at 255, which turns them white.
        white = 1 if picture.mode == "F" else 65535
        grey = np.nan_to_num(np.asarray(picture, np.float32)) * (255 / white)
        picture = PIL.Image.fromarray(grey.round().clip(0, 255).astype(np.uint8))
    elif picture.mode == "CMYK" and (profile := picture.info.get("icc_profile")):
        srgb = ImageCms.createProfile("sRGB")
        picture = ImageCms.profileToProfile(picture, io.BytesIO(profile), srgb, outputMode="RGB") or picture
    elif picture.has_transparency_data:
        page = PIL.Image.new("RGBA", picture.size, "white")
        picture = PIL.Image.alpha_composite(page, picture.convert("RGBA"))
    return picture if picture.mode == "RGB" else picture.convert("RGB")
