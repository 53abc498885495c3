"""Video files, a frame at a time."""

import logging
from collections.abc import Iterator
from pathlib import Path

import cv2

from godiff_edge.data.images import check_image
from godiff_edge.data.records import Image, readable
from godiff_edge.errors import UserError

logger = logging.getLogger(__name__)

VIDEO_SUFFIXES = frozenset(
    f".{name}"
    for name in "mp4 m4v mov avi mkv webm mpg mpeg ts mts m2ts wmv flv 3gp h264 h265".split()  # noqa: SIM905
)


class Video:
    """Iterating gives each frame, upright, with its time in seconds."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._capture = cv2.VideoCapture(_name(path), cv2.CAP_FFMPEG)
        if not self._capture.isOpened():
            raise UserError(f"{path} can't be read as a video: it is damaged, or is not one.")
        self._capture.set(cv2.CAP_PROP_ORIENTATION_AUTO, 1)
        self.rate = self._capture.get(cv2.CAP_PROP_FPS) or 25.0
        self.stated_frames = max(0, int(self._capture.get(cv2.CAP_PROP_FRAME_COUNT)))

    def __iter__(self) -> Iterator[tuple[Image, float]]:
        count, seconds = 0, 0.0
        while (frame := self._capture.read()[1]) is not None:
            count, seconds = count + 1, self._capture.get(cv2.CAP_PROP_POS_MSEC) / 1000
            yield check_image(cv2.cvtColor(frame, cv2.COLOR_BGR2RGB)), seconds
        self._capture.release()
        if not count:
            raise UserError(f"{self.path} has no frame that can be decoded.")
        # Some containers only estimate their count, so the time has to fall short as well.
        if count < self.stated_frames and seconds + 3 / self.rate < self.stated_frames / self.rate:
            logger.warning(
                "%s ends after %d frames, and states %d. It may be cut off.",
                self.path,
                count,
                self.stated_frames,
            )


class VideoWriter:
    """MPEG-4, the one MP4 codec that OpenCV's wheels can encode. The first frame sets the size."""

    def __init__(self, path: Path, rate: float) -> None:
        self.path, self.rate = path, rate
        self._writer: cv2.VideoWriter | None = None
        self._count = 0

    def write(self, frame: Image) -> None:
        if self._writer is None:
            codec, size = cv2.VideoWriter.fourcc(*"mp4v"), (frame.shape[1], frame.shape[0])
            self._writer = cv2.VideoWriter(_name(self.path), cv2.CAP_FFMPEG, codec, self.rate, size)
        self._writer.write(cv2.cvtColor(frame, cv2.COLOR_RGB2BGR))
        self._count += 1

    def finish(self) -> None:
        """OpenCV reports no failure to write, so the file is read back."""
        if self._writer is not None:
            self._writer.release()
        if cv2.VideoCapture(_name(self.path), cv2.CAP_FFMPEG).get(cv2.CAP_PROP_FRAME_COUNT) != self._count:
            raise UserError(f"{self.path.name} could not be written whole. Is the disk full? Try --no-draw.")


def _name(path: Path) -> str:
    name = str(path.absolute())  # So that FFmpeg never reads it as a protocol.
    if name != readable(name):
        raise UserError(f"{readable(name)} is not a UTF-8 path, which OpenCV needs for a video. Rename it.")
    return name
