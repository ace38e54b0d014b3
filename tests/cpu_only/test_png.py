"""Our own way through the common kinds of PNG."""

import io
import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from headrace import fn, types
from headrace.formats.images import decode_image
from headrace.imaging.host_png import decode_png
from headrace.runtime.workers import Workers
from support.pictures import encode, picture, shared_folder, write_files
from support.pipelines import assert_all_equal, build, samples

OUTPUTS = {types.RGB: 3, types.GRAY: 1, types.ANY_DATA: None}


def chunk(name, body):
    return len(body).to_bytes(4) + name + body + zlib.crc32(name + body).to_bytes(4)


def png(rows, width, kind=0, before=b"", after=b""):
    """`rows` are filtered already."""
    header, data = struct.pack(">IIBB3x", width, len(rows), 8, kind), zlib.compress(rows.tobytes())
    pieces = b"".join(chunk(b"IDAT", data[at : at + 100]) for at in range(0, len(data), 100))
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + before + pieces + after + END


END = chunk(b"IEND", b"")


def is_taken(file, output=types.RGB):
    """If so, it must give Pillow's pixels."""
    found = decode_png(bytes(file), OUTPUTS[output])
    if found is not None:
        expected = decode_image(file, output, np.dtype(np.uint8), True)
        np.testing.assert_array_equal(found, expected, strict=True)
    return found is not None


@pytest.mark.parametrize(("kind", "samples"), [(0, 1), (2, 3), (3, 1), (4, 2), (6, 4)])
def test_every_filter_kind_and_output_equals_pillow(kind, samples):
    rng = np.random.default_rng(kind)
    palette = chunk(b"PLTE", rng.bytes(768)) + chunk(b"tRNS", b"\0\1") if kind == 3 else b""
    for first, (height, width) in enumerate([(1, 1), (9, 1), (1, 9), (30, 17), (300, 250)]):
        rows = rng.integers(0, 256, (height, 1 + width * samples), np.uint8)
        rows[:, 0] = np.arange(first, first + height) % 5
        for output in OUTPUTS:
            needs_pillows_luma = output == types.GRAY and kind & 2
            assert is_taken(png(rows, width, kind, palette), output) != bool(needs_pillows_luma)


def test_the_conformance_files_that_are_taken_equal_pillow():
    files = {path.name: path.read_bytes() for path in shared_folder("formats").rglob("*.png")}
    taken = {name for name, file in files.items() for out in OUTPUTS if is_taken(file, out)}
    assert {"basn0g08.png", "basn2c08.png", "basn3p08.png", "basn4a08.png", "basn6a08.png"} < taken
    assert not any(name.startswith(("x", "basi")) for name in taken)


ROWS = np.uint8([[0, 1, 2], [1, 1, 0]])
TURNED = Image.open(io.BytesIO(encode(picture(2, 2), "PNG", orientation=6))).info["exif"][6:]


@pytest.mark.parametrize(
    "file",
    [
        png(ROWS, 2, after=chunk(b"eXIf", TURNED)),
        png(ROWS, 2, before=chunk(b"tEXt", b"exif\0" + TURNED)),
        png(ROWS, 2, 3, before=chunk(b"PLTE", bytes(6))),
        png(ROWS, 2, 3),
        png(ROWS + 4, 2),
        png(ROWS, 1),
        png(ROWS, 3),
        png(ROWS, 9000),
        png(ROWS, 2)[: -len(END)],
    ],
    ids=["exif", "text", "index", "no palette", "filter", "long", "short", "claim", "no end"],
)
def test_what_is_not_plain_is_left_to_pillow(file):
    assert is_taken(png(ROWS, 2))
    assert not is_taken(file)


def test_a_mutated_file_is_taken_only_if_its_pixels_are_whole():
    rng, modes, taken = np.random.default_rng(0), ["L", "P", "RGB", "RGBA"], 0
    sound = [encode(picture(12, 9), "PNG", mode=mode) for mode in modes]
    for turn in range(4000):
        file = bytearray(original := sound[turn % len(sound)])
        at = rng.integers(len(file))
        file[at : at + rng.integers(3)] = rng.bytes(rng.integers(3))
        if (found := decode_png(bytes(file), 3)) is not None:
            np.testing.assert_array_equal(found, decode_png(original, 3))
            taken += 1
    assert 100 < taken < 1000


@pytest.mark.parametrize(("side", "parts"), [(16, 2), (300, 8)])
def test_only_tiny_pictures_are_kept_to_few_threads(tmp_path, monkeypatch, side, parts):
    """Both kinds of file are small."""
    masks = [np.full((side, side, 3), level, np.uint8) for level in range(17)]
    paths = write_files(tmp_path, [encode(mask, "WEBP", lossless=True) for mask in masks])
    shared, share = {}, Workers.share

    def spy(self, task, bounds):
        shared[getattr(task, "__name__", "")] = len(bounds) - 1
        share(self, task, bounds)

    monkeypatch.setattr(Workers, "share", spy)
    pipe = build(lambda: fn.decoders.image(fn.readers.file(files=paths)[0]), 17, num_threads=8)
    assert_all_equal(samples(pipe.peek()[0]), masks)
    assert shared["decode_some"] == parts
