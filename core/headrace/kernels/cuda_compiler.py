"""Compiles GPU kernels, and keeps the machine code on disk so that the compiler is seldom run."""

import contextlib
import functools
import logging
import os
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import platformdirs

from headrace.kernels.cuda_source import translate
from headrace.kernels.language import i32, source_digest
from headrace.kernels.notice import announce_compiling

# Lets a multiprocessor hold 1,024 threads, which these kernels need to hide their waits.
_MAX_REGISTERS = 64
_log = logging.getLogger("headrace")


class Binary(NamedTuple):
    entry_point: str
    cubin: bytes


def cache_folder() -> Path:
    return Path(os.environ.get("HEADRACE_CACHE_DIR") or platformdirs.user_cache_dir("headrace"))


def binary_for(kernel: Callable[..., None], parameters: tuple[str, ...], target: str) -> Binary:
    """`kernel`, built for the current device, whose architecture and CUDA version `target` names.

    Each parameter is the name of the type that it points to, or "index" for a 64-bit integer.
    """
    name = "-".join([kernel.__name__, *parameters, source_digest(kernel)])
    path = cache_folder() / "kernels" / f"{source_digest(_compile)}-{target}" / name
    with contextlib.suppress(OSError):
        entry_point, _, cubin = path.read_bytes().partition(b"\n")
        return Binary(entry_point.decode(), cubin)
    announce_compiling()
    binary = _compile(kernel, parameters)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        # Renamed into place, since several ranks may compile at once.
        with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as draft:
            draft.write(binary.entry_point.encode() + b"\n" + binary.cubin)
        os.replace(draft.name, path)
    except OSError as error:
        _log.warning("Compiled kernels cannot be cached (%s); set HEADRACE_CACHE_DIR.", error)
    return binary


def _translated(function: Callable[..., Any]) -> Callable[..., Any]:
    from numba_cuda_mlir import cuda

    bindings = {"cuda": cuda, "times": cuda.libdevice.fmul_rn, "narrow": i32}
    return translate(function, bindings, _helper)


@functools.cache
def _helper(function: Callable[..., Any]) -> Any:
    from numba_cuda_mlir import cuda

    return cuda.jit(_translated(function), device=True)


def _compile(kernel: Callable[..., None], parameters: tuple[str, ...]) -> Binary:
    from numba_cuda_mlir import compiler, cuda, types

    signature = [
        types.int64 if name == "index" else types.CPointer(getattr(types, name))
        for name in parameters
    ]
    source = _translated(kernel)
    result = compiler.compile_result(
        cuda.jit(source, max_registers=_MAX_REGISTERS), types.void(*signature)
    )
    return Binary(result.func_name, bytes(result.cubin))
