"""The one way in which a frame is fitted to a detector's input."""

import cv2
import numpy as np

from godiff_edge.data.records import Boxes, Image

PAD_VALUE = 114


def resize(image: Image, width: int, height: int) -> Image:
    """Halve by averaging while the image is at least twice too large, then interpolate bilinearly.

    Bilinear alone skips pixels beyond a factor of two, and OpenCV's area filter is slow at other factors.
    """
    while image.shape[1] >= 2 * width and image.shape[0] >= 2 * height:
        image = cv2.resize(image, (image.shape[1] // 2, image.shape[0] // 2), interpolation=cv2.INTER_LINEAR)
    if image.shape[:2] == (height, width):
        return image
    return cv2.resize(image, (width, height), interpolation=cv2.INTER_LINEAR)


def fitted_size(frame: tuple[int, int], canvas: tuple[int, int]) -> tuple[int, int]:
    """The largest width and height with the frame's proportions that fit the canvas."""
    scale = min(canvas[0] / frame[0], canvas[1] / frame[1])
    return max(1, int(frame[0] * scale + 0.5)), max(1, int(frame[1] * scale + 0.5))


def letterbox(image: Image, canvas: Image) -> None:
    """Scale `image` into the top left corner of `canvas`, in place, and pad the rest."""
    width, height = fitted_size((image.shape[1], image.shape[0]), (canvas.shape[1], canvas.shape[0]))
    canvas[:height, :width] = resize(image, width, height)
    canvas[height:] = PAD_VALUE
    canvas[:height, width:] = PAD_VALUE


def boxes_to_canvas(boxes: Boxes, frame: tuple[int, int], canvas: tuple[int, int]) -> Boxes:
    return boxes * _scales(frame, canvas)


def boxes_to_frame(boxes: Boxes, frame: tuple[int, int], canvas: tuple[int, int]) -> Boxes:
    return np.clip(boxes / _scales(frame, canvas), 0, np.array(frame * 2, np.float32))


def _scales(frame: tuple[int, int], canvas: tuple[int, int]) -> Boxes:
    return np.divide(fitted_size(frame, canvas) * 2, frame * 2, dtype=np.float32)
