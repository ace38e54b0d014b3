"""Compiles GPU kernels, and keeps the machine code on disk so that the compiler is seldom run."""

import contextlib
import functools
import logging
import os
import subprocess
import sys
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
_under_way: dict[Path, subprocess.Popen[bytes]] = {}


class Binary(NamedTuple):
    entry_point: str
    cubin: bytes


class Target(NamedTuple):
    capability: str
    cuda_major: str


def cache_folder() -> Path:
    return Path(os.environ.get("HEADRACE_CACHE_DIR") or platformdirs.user_cache_dir("headrace"))


def _path_of(kernel: Callable[..., None], parameters: tuple[str, ...], target: Target) -> Path:
    folder = f"{source_digest(_compile)}-sm{target.capability}-cu{target.cuda_major}"
    name = "-".join([kernel.__name__, *parameters, source_digest(kernel)])
    return cache_folder() / "kernels" / folder / name


def compile_ahead(kernel: Callable[..., None], parameters: tuple[str, ...], target: Target) -> None:
    """Has another process compile it, unless it is cached. If that fails, `binary_for` does."""
    path = _path_of(kernel, parameters, target)
    if path in _under_way or path.exists():
        return
    announce_compiling()
    command = [sys.executable, "-P", "-m", "headrace.kernels.cuda_ahead", kernel.__module__]
    settings = {"PYTHONPATH": os.pathsep.join(sys.path), "CUDA_VISIBLE_DEVICES": ""}
    with contextlib.suppress(OSError):
        _under_way[path] = subprocess.Popen(
            [*command, kernel.__name__, *target, *parameters],
            env=os.environ | settings,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )


def binary_for(kernel: Callable[..., None], parameters: tuple[str, ...], target: Target) -> Binary:
    """`kernel`, built for the current device, which `target` describes.

    Each parameter is the name of the type that it points to, or "index" for a 64-bit integer.
    """
    path = _path_of(kernel, parameters, target)
    if process := _under_way.pop(path, None):
        process.wait()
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

    bindings = {"cuda": cuda, "times": cuda.libdevice.fmul_rn, "small": i32}
    return translate(function, bindings, _helper)


@functools.cache
def _helper(function: Callable[..., Any]) -> Any:
    from numba_cuda_mlir import cuda

    # Left to LLVM, inlining gives the same code sooner.
    return cuda.jit(_translated(function), device=True, inline="never", forceinline=True)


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
