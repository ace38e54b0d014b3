"""Decodes still WebP files by Pillow's own libwebp, without its copies, which hold the GIL."""

import ctypes
import functools
from typing import Any

import numpy as np

from headrace.memory.pools import host_array

_EXTENDED, _FLAGS_AT, _ANIMATION, _EXIF = b"VP8X", 20, 0x02, 0x08


@functools.cache
def _library() -> Any:
    """None if this Pillow has no WebP, or hides libwebp's functions."""
    try:
        from PIL import _webp

        library = ctypes.CDLL(_webp.__file__)
        file, number = (ctypes.c_char_p, ctypes.c_size_t), ctypes.POINTER(ctypes.c_int)
        library.WebPGetInfo.argtypes = *file, number, number
        library.WebPDecodeRGBInto.argtypes = *file, ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int
        library.WebPDecodeRGBInto.restype = ctypes.c_void_p
    except (ImportError, AttributeError):
        return None
    return library


def decode_webp(file: bytes, max_pixels: int) -> np.ndarray[Any, Any] | None:
    """RGB pixels. None for other or damaged files, and for those with animation or EXIF data."""
    if file[:4] != b"RIFF" or file[8:12] != b"WEBP" or not (library := _library()):
        return None
    width, height = ctypes.c_int(), ctypes.c_int()
    if not library.WebPGetInfo(file, len(file), width, height):
        return None
    special = file[12:16] == _EXTENDED and file[_FLAGS_AT] & (_ANIMATION | _EXIF)
    if special or width.value * height.value > max_pixels:
        return None
    pixels = host_array(height.value, width.value, 3)
    target = pixels.ctypes.data, pixels.nbytes, 3 * width.value
    return pixels if library.WebPDecodeRGBInto(file, len(file), *target) else None
