import io
import struct
import zlib
from dataclasses import replace

import cv2
import numpy as np
import PIL.Image
import pytest
from PIL import ImageOps

from godiff_edge.data.discover import open_dataset
from godiff_edge.data.images import (
    check_image,
    image_size,
    read_image,
    read_sample,
    verify_image,
    write_image,
)
from godiff_edge.errors import UserError
from tests.data import writers

# Six flat colours in a 2 x 3 grid, which survive every codec and show any turn or swap of channels.
PICTURE = (
    np.array([[(250, 0, 0), (0, 250, 0), (0, 0, 250)], [(250, 250, 0), (0, 0, 0), (120, 120, 120)]], np.uint8)
    .repeat(16, 0)
    .repeat(16, 1)
)


def looks_like(image, picture):
    same_kind = (image.shape, image.dtype, image.flags.writeable) == (picture.shape, np.uint8, True)
    return same_kind and np.abs(image.astype(int) - picture)[8::16, 8::16].max() <= 6


@pytest.mark.parametrize(
    ("name", "mode", "options"),
    [
        ("a.jpg", "RGB", {}),
        ("a.JPEG", "RGB", {"progressive": True}),
        ("a.jpg", "RGB", {"exif": b"Exif\0\0damaged!"}),
        ("a.jpg", "CMYK", {}),
        ("a.jpg", "RGB", {"format": "PNG"}),
        ("a.png", "P", {}),
        ("a.png", "RGBA", {}),
        ("a.tif", "CMYK", {}),
        *[(f"a.{suffix}", "RGB", {}) for suffix in ("bmp", "webp", "gif", "ppm", "tiff", "avif")],
    ],
)
def test_colour_files(tmp_path, name, mode, options):
    PIL.Image.fromarray(PICTURE).convert(mode, palette=PIL.Image.Palette.ADAPTIVE).save(
        tmp_path / name, **options
    )
    assert looks_like(read_image(tmp_path / name), PICTURE)


def test_the_fast_path_gives_pillows_pixels(tmp_path):
    path = tmp_path / "é 1.jpg"
    write_image(path, np.random.default_rng(0).integers(0, 256, (37, 53, 3), np.uint8))
    fast = read_image(path)
    assert np.abs(fast.astype(int) - np.asarray(PIL.Image.open(path))).max() <= 1
    path.write_bytes(path.read_bytes() + b"a phone's trailer")
    assert np.abs(fast.astype(int) - read_image(path)).max() <= 1


@pytest.mark.parametrize("name", ["a.png", "a.tif"])
def test_sixteen_bits_and_grey(tmp_path, name):
    grey = PICTURE[..., :1]
    for stored, shown in [
        (PICTURE[..., ::-1] * np.uint16(257), PICTURE),
        (grey * np.uint16(257), grey.repeat(3, 2)),
        (grey, grey.repeat(3, 2)),
    ]:
        cv2.imwrite(str(tmp_path / name), stored)
        assert np.array_equal(read_image(tmp_path / name), shown)


@pytest.mark.parametrize(
    ("mode", "colour", "options", "shown"),
    [
        ("RGBA", (0, 0, 255, 128), {}, [127, 127, 255]),
        ("LA", (0, 0), {}, [255] * 3),
        ("P", 0, {"transparency": 0}, [255] * 3),
    ],
)
def test_transparency_lies_on_white(tmp_path, mode, colour, options, shown):
    PIL.Image.new(mode, (2, 2), colour).save(tmp_path / "a.png", **options)
    assert read_image(tmp_path / "a.png")[0, 0].tolist() == shown


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_rotation(tmp_path, suffix, orientation):
    path, picture = tmp_path / f"a.{suffix}", PIL.Image.fromarray(PICTURE)
    picture.getexif()[0x0112] = orientation
    picture.save(path, exif=picture.getexif())
    upright = ImageOps.exif_transpose(picture)
    assert looks_like(read_image(path), np.asarray(upright))
    assert image_size(path) == verify_image(path) == upright.size


def test_labels_for_the_unturned_image_are_refused(tmp_path):
    writers.coco(tmp_path, [writers.Frame("a", size=(40, 20))])
    exif = PIL.Image.Exif()
    exif[0x0112] = 6
    PIL.Image.new("RGB", (40, 20)).save(tmp_path / "images/a.jpg", exif=exif)
    (sample,) = open_dataset(tmp_path, "test").samples
    with pytest.raises(UserError, match=r"a\.jpg: the image is 20x40, but its labels are for 40x20.*EXIF"):
        read_sample(sample)
    assert read_sample(replace(sample, size=(20, 40))).shape == (40, 20, 3)


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "bmp", "tif", "avif"])
@pytest.mark.parametrize("kept", [0, 0.02, 0.5, 0.95])
@pytest.mark.parametrize("read", [read_image, verify_image])
def test_a_cut_off_file_is_named(tmp_path, suffix, kept, read):
    path = tmp_path / f"cut.{suffix}"
    PIL.Image.fromarray(np.random.default_rng(0).integers(0, 256, (48, 64, 3), np.uint8)).save(path)
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * kept)])
    with pytest.raises(UserError, match=path.name):
        read(path)


@pytest.mark.parametrize("side", [9_000, 100_000])
def test_too_many_pixels_are_refused_from_the_header(tmp_path, side):
    file = io.BytesIO()
    PIL.Image.new("L", (1, 1)).save(file, "PNG")
    raw = bytearray(file.getvalue())
    raw[16:24] = struct.pack(">II", side, side)
    raw[29:33] = struct.pack(">I", zlib.crc32(raw[12:29]))
    (tmp_path / "a.png").write_bytes(raw)
    with pytest.raises(UserError, match="the limit for an image"):
        read_image(tmp_path / "a.png")


@pytest.mark.parametrize(
    "array", [PICTURE / 255, PICTURE[..., 0], PICTURE[:0], PICTURE.transpose(2, 0, 1), [[1]]]
)
def test_arrays_that_are_no_images(array):
    with pytest.raises(UserError, match="RGB uint8"):
        check_image(array)
