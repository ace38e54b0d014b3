"""Notes every attempt by Headrace's own code to import or load anything of CUDA's.

The frameworks that the tests import load CUDA libraries by themselves, so who asked is what counts.
"""

import os
import re
import sys

_MODULES = {"cupy", "cupyx", "cuda", "numba_cuda_mlir"}
attempts = []


def _asked_by_headrace():
    frame = sys._getframe(2)
    while frame and frame.f_globals.get("__name__", "").startswith(("importlib", "ctypes")):
        frame = frame.f_back
    return frame and frame.f_globals.get("__name__", "").startswith("headrace")


def _watch(event, arguments):
    imports = event == "import" and arguments[0].partition(".")[0] in _MODULES
    loads = event == "ctypes.dlopen" and re.search("cu|nv", os.path.basename(str(arguments[0])))
    if (imports or loads) and _asked_by_headrace():
        attempts.append(arguments[0])


sys.addaudithook(_watch)
