"""Lets a kernel share its work among threads of its own, which never need the GIL."""

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from headrace.kernels.language import cpu_function
from headrace.kernels.simd import intrinsic, on_stack

MOST_THREADS = 16
# The C library reuses a few small stacks, where it would map a large one anew for each thread.
_STACK_BYTES = 1 << 19
_ATTRIBUTE_BYTES = 128

_ADDRESS = types.uintp
_new_attributes = types.ExternalFunction("pthread_attr_init", types.intc(_ADDRESS))
_set_stack = types.ExternalFunction("pthread_attr_setstacksize", types.intc(_ADDRESS, types.intp))
_create = types.ExternalFunction("pthread_create", types.intc(*[_ADDRESS] * 4))
_join = types.ExternalFunction("pthread_join", types.intc(_ADDRESS, _ADDRESS))


@cpu_function
def share_of(count: int, part: int, parts: int) -> range:
    return range(count * part // parts, count * (part + 1) // parts)


def on_threads(part: Callable[..., None]) -> Callable[[int, tuple[Any, ...]], None]:
    """What it returns calls `part(number, count, *arguments)` for each number, all at once."""

    @intrinsic
    def packed(_: Any, arguments: Any) -> Any:
        """A thread's start routine, and its argument, which lasts until the caller returns."""

        def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
            signature, word = types.none(*arguments), context.get_value_type(_ADDRESS)
            compiled = context.compile_subroutine(builder, part, signature)
            name = builder.module.get_unique_name("start")
            routine = ir.Function(builder.module, ir.FunctionType(word, [word]), name)
            routine.linkage, inside = "internal", ir.IRBuilder(routine.append_basic_block())
            given = inside.load(inside.inttoptr(routine.args[0], values[0].type.as_pointer()))
            context.call_internal_no_propagate(
                inside, compiled.fndesc, signature, cgutils.unpack_tuple(inside, given)
            )
            inside.ret(word(0))
            slot = builder.alloca(values[0].type)
            builder.store(values[0], slot)
            return cgutils.pack_array(builder, [builder.ptrtoint(p, word) for p in (routine, slot)])

        return types.UniTuple(_ADDRESS, 2)(arguments), generate

    @intrinsic
    def call(_: Any, routine: Any, argument: Any) -> Any:
        def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
            kind = ir.FunctionType(values[0].type, [values[1].type])
            return builder.call(builder.inttoptr(values[0], kind.as_pointer()), [values[1]])

        return _ADDRESS(routine, argument), generate

    @cpu_function
    def run(count: int, arguments: tuple[Any, ...]) -> None:
        threads, attributes = on_stack(MOST_THREADS, np.uintp), on_stack(_ATTRIBUTE_BYTES, np.uint8)
        _new_attributes(attributes.ctypes.data)
        _set_stack(attributes.ctypes.data, _STACK_BYTES)
        started = 0
        for number in range(count):
            routine, argument = packed((number, count, *arguments))
            handle = threads[started:].ctypes.data
            if number < count - 1 and not _create(
                handle, attributes.ctypes.data, routine, argument
            ):
                started += 1
            else:
                call(routine, argument)
        for thread in threads[:started]:
            _join(thread, 0)

    return run
