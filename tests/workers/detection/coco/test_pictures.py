"""Pictures that Pillow wrote are read as Pillow reads them."""

import numpy as np
import pytest
from PIL import Image, ImageOps

from workers.detection.coco.sets import probe


@pytest.fixture
def photo():
    noise = np.random.default_rng(0).integers(0, 256, (5, 7, 4), dtype=np.uint8)
    return Image.fromarray(noise).resize((37, 26), Image.Resampling.BICUBIC)


def decode(file):
    probe("picture", file, file.with_name("decoded.png"))
    return np.asarray(Image.open(file.with_name("decoded.png")), dtype=int)


def assert_same(ours, theirs, tolerance=0):
    assert ours.shape == np.shape(theirs)
    assert np.abs(ours - np.asarray(theirs)).max() <= tolerance


@pytest.mark.parametrize(
    ("form", "mode", "options"),
    [
        ("JPEG", "RGB", {}),
        ("JPEG", "RGB", {"progressive": True, "subsampling": 0}),
        ("JPEG", "L", {}),
        ("JPEG", "CMYK", {}),
        *(("PNG", mode, {}) for mode in ["RGB", "RGBA", "L", "LA", "1", "P"]),
        ("PNG", "P", {"transparency": 3}),
    ],
)
def test_colour_modes(tmp_path, photo, form, mode, options):
    if mode == "CMYK":
        photo = Image.merge(mode, photo.split())
    elif not mode.endswith("A"):
        photo = photo.convert("RGB")
    photo.convert(mode).save(tmp_path / "picture", form, **options)
    expected = Image.open(tmp_path / "picture").convert("RGB")
    assert_same(decode(tmp_path / "picture"), expected, tolerance=int(mode == "CMYK"))


def test_sixteen_bits_are_scaled_to_eight(tmp_path, photo):
    grey = photo.convert("L")
    Image.fromarray(np.asarray(grey, dtype=np.uint16) * 257).save(tmp_path / "deep.png")
    assert_same(decode(tmp_path / "deep.png"), grey.convert("RGB"), tolerance=1)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_turned_cameras_picture_is_upright(tmp_path, photo, orientation):
    exif = Image.Exif()
    exif.endian = "<>"[orientation % 2]
    exif[0x112] = orientation
    photo.convert("RGB").save(tmp_path / "turned.jpg", exif=exif)
    expected = ImageOps.exif_transpose(Image.open(tmp_path / "turned.jpg"))
    assert_same(decode(tmp_path / "turned.jpg"), expected)
