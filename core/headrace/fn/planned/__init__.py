"""Operators whose parameters come from a function, for giving another library's transforms exactly.

Once for each batch, `plan(sizes, *arguments)` is called with the images' (height, width) rows and
an array for each of the `arguments`, which are other operators' outputs on the CPU. It may be
called from several threads at once, and may raise `SampleError`. Pixels follow Pillow's
definitions, and the operators fuse like any others.
"""

from headrace.fn.planned._adjust import Adjustment, adjust
from headrace.fn.planned._blur import blur
from headrace.fn.planned._files import decode, look_up, read
from headrace.fn.planned._geometry import crop, erase, flip, random_crop, resize
from headrace.storage.file_table import FileTable

__all__ = [
    "Adjustment",
    "FileTable",
    "adjust",
    "blur",
    "crop",
    "decode",
    "erase",
    "flip",
    "look_up",
    "random_crop",
    "read",
    "resize",
]
