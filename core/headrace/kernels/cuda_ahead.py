"""Compiles a GPU kernel into the cache from a process of its own, so that several go at once."""

import importlib
import sys
from typing import Any

from headrace.kernels.cuda_compiler import Target, binary_for


def main(module: str, name: str, capability: str, cuda_major: str, *parameters: str) -> None:
    from numba_cuda_mlir import tools

    numbers = int(capability[:-1]), int(capability[-1])
    architecture = tools.format_arch((*numbers, "a") if numbers >= (9, 0) else numbers)

    def given(kind: type = str) -> Any:
        return numbers if kind is tuple else architecture

    # To ask the device, the compiler would make a context there, of some 500 MB.
    tools.get_gpu_compute_capability = given
    kernel = getattr(importlib.import_module(module), name)
    binary_for(kernel, parameters, Target(capability, cuda_major))


if __name__ == "__main__":
    main(*sys.argv[1:])
