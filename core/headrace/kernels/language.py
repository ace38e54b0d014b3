"""What kernel source is written in: casts, record types and the decorators that compile it.

`portable` functions are compiled for whichever device calls them. Numba widens all integer
arithmetic to 64 bits, so kernels cast where the width matters. The CUDA compiler sets four
more rules: convert unsigned values explicitly, or they are taken as signed; never index with a
negative number; return no bool inside a tuple; and declare shared memory in the kernel itself.
It also compiles a helper anew for each constant that it is given, unless that is cast.
"""

import functools
import hashlib
import os
import re
import typing
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, ClassVar, ParamSpec, TypeAlias, TypeVar, cast

import numba
import numpy as np
from numba.core.caching import FunctionCache
from numba.core.compiler_lock import global_compiler_lock
from numba.core.runtime import rtsys
from numba.extending import register_jitable

P = ParamSpec("P")
R = TypeVar("R")

# A flat NumPy array on the CPU, a bare pointer on the GPU.
Array: TypeAlias = Any
# A scalar, or on the CPU a SIMD vector of them.
Lanes: TypeAlias = Any
Offset: TypeAlias = Annotated[int, np.int64]

i32 = cast(Callable[[Any], int], np.int32)
u32 = cast(Callable[[Any], int], np.uint32)
i64 = cast(Callable[[Any], int], np.int64)
u64 = cast(Callable[[Any], int], np.uint64)
f32 = cast(Callable[[Any], float], np.float32)
f64 = cast(Callable[[Any], float], np.float64)

# Bound to the CUDA compiler's module when a kernel is compiled, so importing a kernel needs no GPU.
cuda: Any = None
WARP = 32
WHOLE_WARP = 0xFFFFFFFF

GPU_CALLABLE: set[Callable[..., Any]] = set()

# A C wrapper would only lengthen the compilation.
_CPU_OPTIONS = {"error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}


_PACKAGE = Path(__file__).parent.parent
_IMPORT = re.compile(
    r"^from headrace\.((?:kernels|formats)[\w.]*) import (\([^)]*|.*)", re.MULTILINE
)


@functools.cache
def _digest_of(path: Path) -> str:
    source = path.read_text("utf-8")
    digest = hashlib.sha256(f"{bool(numba.config.BOUNDSCHECK)}{source}".encode())
    for package, names in _IMPORT.findall(source):
        for module in (package, *(f"{package}.{name}" for name in re.findall(r"\w+", names))):
            imported = _PACKAGE / f"{module.replace('.', '/')}.py"
            if imported.is_file():
                digest.update(_digest_of(imported).encode())
    return digest.hexdigest()[:12]


def source_digest(function: Callable[..., Any]) -> str:
    """Part of each cache key: Numba sees a change to a kernel's file, not to those it calls."""
    return _digest_of(Path(function.__code__.co_filename))


# A child forked in the middle of a compilation would wait for the compiler for ever.
os.register_at_fork(
    before=global_compiler_lock.acquire,
    after_in_parent=global_compiler_lock.release,
    after_in_child=global_compiler_lock._lock._at_fork_reinit,
)


class Record:
    """A row of a kernel's table. `int` fields have 32 bits; `Offset` and `float` ones have 64."""

    dtype: ClassVar[np.dtype[np.void]]

    def __init_subclass__(cls) -> None:
        widths = {int: np.int32, Offset: np.int64, float: np.float64}
        hints = typing.get_type_hints(cls, include_extras=True)
        del hints["dtype"]
        cls.dtype = np.dtype([(name, widths[hint]) for name, hint in hints.items()], align=True)

    @classmethod
    def table(cls, rows: int) -> Array:
        return np.zeros(rows, cls.dtype)


def cpu_function(function: Callable[P, R]) -> Callable[P, R]:
    """A helper that is inlined into the CPU kernels that call it."""
    register_jitable(forceinline=True, **_CPU_OPTIONS)(function)
    return function


def cpu_subroutine(function: Callable[P, R]) -> Callable[P, R]:
    """A helper of CPU kernels that is too large or too rarely run to be worth inlining."""
    register_jitable(**_CPU_OPTIONS)(function)
    return function


def gpu_function(function: Callable[P, R]) -> Callable[P, R]:
    """A helper of GPU kernels."""
    GPU_CALLABLE.add(function)
    return function


def portable(function: Callable[P, R]) -> Callable[P, R]:
    """A helper of both CPU and GPU kernels."""
    return gpu_function(cpu_function(function))


class _Cache(FunctionCache):  # type: ignore[misc]
    """Loads a kernel without the half second of imports, SciPy's too, that only compiling needs."""

    def load_overload(self, signature: Any, context: Any) -> Any:
        rtsys.initialize(context)
        return self._load_overload(signature, context)


def _compile(function: Callable[P, R], nogil: bool) -> Callable[P, R]:
    function.__qualname__ += f"_{source_digest(function)}"
    kernel = numba.njit(nogil=nogil, **_CPU_OPTIONS)(function)
    kernel._cache = _Cache(function)
    return cast(Callable[P, R], kernel)


def cpu_kernel(function: Callable[P, R]) -> Callable[P, R]:
    """Bulk work, run with the GIL released. A kernel allocates nothing."""
    return _compile(function, nogil=True)


def table_kernel(function: Callable[P, R]) -> Callable[P, R]:
    """Microseconds of work on a batch's tables. It keeps the GIL: winning it back takes longer."""
    return _compile(function, nogil=False)


@cpu_function
def times(a: float, b: float) -> float:
    """A float32 product that a GPU does not fuse with the next sum, so both devices round alike."""
    return a * b


@cpu_function
def small(value: Lanes) -> Lanes:
    """A value that fits 32 bits, which a GPU would otherwise compare as 64."""
    return value


@gpu_function
def warp_index() -> int:
    return i32(cuda.threadIdx.x >> 5)


@gpu_function
def lane_index() -> int:
    return i32(cuda.threadIdx.x & WARP - 1)


@portable
def clamp(value: Lanes, low: Lanes, high: Lanes) -> Lanes:
    return min(max(value, low), high)


@portable
def divide_up(value: int, divisor: int) -> int:
    return (value + divisor - 1) // divisor
