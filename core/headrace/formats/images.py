"""Decodes any image through Pillow."""

import functools
import io
import sys
from typing import Any

import numpy as np
from PIL import ExifTags, Image, ImageFile, UnidentifiedImageError

from headrace.formats.webp import decode_webp
from headrace.kernels.packing import inks_to_light
from headrace.memory.pools import host_array
from headrace.types import ANY_DATA, BGR, GRAY, RGB, DALIImageType, YCbCr

_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_UNDONE_BY = {6: 8, 8: 6}
# BT.601 in its limited range, for values from 0 to 255.
_TO_YCBCR = np.array([[65.481, 128.553, 24.966], [-37.797, -74.203, 112], [112, -93.786, -18.214]])
_YCBCR_ZERO = np.array([16, 128, 128])
_PREVIEW_BYTES = 16
# Pillow keeps these in four bytes to a pixel.
_PADDED_MODES = ("RGB", "RGBA", "CMYK")
# Of uncompressed pixels: the bytes of each, where red is, and the step from there to green.
_RAW_LAYOUTS = {"L": (1, 0, 0), "RGB": (3, 0, 1), "BGR": (3, 2, -1), "BGRX": (4, 2, -1)}
# More than Pillow allocates at once.
_KEPT_BYTES = 17 << 20


def max_pixels() -> int:
    """Pillow refuses larger images, and one setting of its own serves both decoders."""
    return int(2 * (Image.MAX_IMAGE_PIXELS or 1 << 60))


@functools.cache
def keep_freed_memory() -> None:
    """glibc keeps freed blocks up to the largest that it has seen freed, so it is shown one.

    Otherwise every image takes fresh pages, and the threads queue for those with the GIL held.
    """
    np.empty(_KEPT_BYTES, np.uint8)


def decode_image(
    encoded: bytes,
    output_type: DALIImageType,
    dtype: np.dtype[Any],
    adjust_orientation: bool | None,
) -> Any:
    """An HWC array, maybe with gaps. Integer types use their whole range, and floats 0 to 1.

    Without `adjust_orientation`, it is just what Pillow's `convert("RGB")` gives.
    """
    keep_freed_memory()
    as_stored = dtype == np.uint8 and output_type in (RGB, BGR)
    if as_stored and (pixels := decode_webp(encoded, max_pixels())) is not None:
        return pixels[..., ::-1] if output_type == BGR else pixels
    Image.init()
    # EPS is left out: Pillow would hand the file to Ghostscript.
    formats = [name for name in Image.ID if name != "EPS"]
    try:
        image = Image.open(io.BytesIO(encoded), formats=formats)
    except Image.DecompressionBombError as error:
        size = str(error).partition(",")[0].lower()
        raise ValueError(f"{size}; PIL.Image.MAX_IMAGE_PIXELS sets half the limit") from None
    except UnidentifiedImageError:
        if not encoded:
            raise ValueError("the file is empty") from None
        if encoded.startswith(b"\xff\xd8"):
            raise ValueError("the JPEG header is truncated, damaged or unsupported") from None
        raise ValueError(f"not an image: it starts with {encoded[:_PREVIEW_BYTES]!r}") from None
    with image:
        if as_stored and (pixels := _uncompressed(image, encoded)) is not None:
            return pixels[..., ::-1] if output_type == BGR else pixels
        image.decodermaxblock = sys.maxsize  # each block would take the GIL again
        if adjust_orientation is None:
            return _as_array(image, "RGB")
        if dtype != np.uint8 and image.mode[0] not in "IF" and ";16" in str(image.tile):
            raise ValueError("16-bit colour can only be decoded to UINT8")
        if output_type == GRAY:
            image.draft("L", None)  # a JPEG's own luma
        pixels, white = _samples(_oriented(image, adjust_orientation), output_type)
    if output_type == BGR:
        pixels = pixels[..., ::-1]
    if output_type == YCbCr:
        pixels, white = pixels @ (_TO_YCBCR.T / white) + _YCBCR_ZERO, 255
    if dtype.kind == "f":
        return (pixels / white).astype(dtype)
    top = np.iinfo(dtype).max
    if pixels.dtype == dtype and white == top:
        return pixels
    return np.clip(np.floor(pixels * (top / white) + 0.5), 0, top).astype(dtype)


def _uncompressed(image: ImageFile.ImageFile, encoded: bytes) -> np.ndarray[Any, Any] | None:
    """RGB pixels where they lie in a plain BMP or PNM file. Pillow would copy with the GIL held."""
    if image.format not in ("BMP", "PPM") or image.tile[0].codec_name != "raw":
        return None
    _, _, start, settings = image.tile[0]
    layout, pitch, direction = settings if isinstance(settings, tuple) else (settings, 0, 1)
    if layout not in _RAW_LAYOUTS or image.mode not in ("L", "RGB"):
        return None
    (size, red, step), (width, height) = _RAW_LAYOUTS[layout], image.size
    pitch = pitch or size * width
    if pitch < size * width or start + height * pitch > len(encoded):
        return None
    first = start + red + (height - 1) * pitch * (direction < 0)
    return np.ndarray((height, width, 3), np.uint8, encoded, first, (direction * pitch, size, step))


def _oriented(image: Image.Image, adjust: bool) -> Image.Image:
    if image.format == "TIFF":  # Pillow turns these upright as it loads them
        turned = 1 if adjust else image.getexif().get(ExifTags.Base.Orientation, 1)
        orientation = _UNDONE_BY.get(turned, turned)
        image.load()
    else:
        image.load()
        orientation = exif_orientation(image.info.get("exif", b"")) if adjust else 1
    return image.transpose(_UPRIGHT[orientation]) if orientation in _UPRIGHT else image


def exif_orientation(block: bytes) -> Any:
    """From EXIF alone, as our own decoder reads it; `getexif` would consult XMP too."""
    exif = Image.Exif()
    try:
        exif.load(block)
        return exif.get(ExifTags.Base.Orientation)
    except Exception:  # damaged metadata is no reason to lose the picture
        return 1


def _samples(image: Image.Image, output_type: DALIImageType) -> tuple[np.ndarray[Any, Any], float]:
    """The channels asked for, and the value of white."""
    if image.mode[0] in "IF":  # grey with more than 8 bits, which `convert` would clip
        channels = 1 if output_type in (GRAY, ANY_DATA) else 3
        pixels = np.repeat(np.asarray(image)[..., None], channels, axis=2)
        return pixels, 1 if image.mode == "F" else 65535
    mode = "L" if output_type == GRAY else "RGB"
    if output_type == ANY_DATA:
        mode = "L" if Image.getmodebase(image.mode) == "L" and image.mode != "P" else "RGB"
        mode += "A" * (image.mode in ("LA", "PA", "RGBA"))
    image.info.pop("transparency", None)
    return _as_array(image, mode), 255


def _as_array(image: Image.Image, mode: str) -> np.ndarray[Any, Any]:
    """`np.asarray` copies twice with the GIL held, so that few threads could share the work."""
    image.load()
    if mode == "RGB" and image.mode == "L":
        return np.broadcast_to(np.asarray(image)[..., None], (image.height, image.width, 3))
    if image.mode != mode and not (mode == "RGB" and image.mode in _PADDED_MODES):
        image = image.convert(mode)
    if mode not in _PADDED_MODES:
        return np.atleast_3d(np.asarray(image))
    padded = host_array(image.height, image.width, 4)
    canvas = Image.frombuffer("RGBX", image.size, padded, "raw", "RGBX", 0, 1)
    canvas.im.paste(image.im, (0, 0, *image.size))
    if image.mode == "CMYK":
        inks_to_light(padded.view(np.uint32).ravel())
    return padded[..., : len(mode)]
