"""Operators that fill new tensors."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from headrace import types
from headrace.fn._call import Call, whole_number
from headrace.fn._tensors.axes import names_of, within
from headrace.fn._tensors.copying import copy_views, share
from headrace.fn._tensors.elementwise import (
    compilable,
    converted,
    fill,
    refuse_wider,
    spreading,
)
from headrace.graph.arguments import Argument, Integers, Numbers
from headrace.graph.node import DataNode, Operator, Spec, Value
from headrace.kernels import one_hot as kernels
from headrace.kernels.convert import write_converted
from headrace.memory.batch import Batch, same_shapes
from headrace.runtime.run import Run


@dataclass(frozen=True, eq=False)
class _Fill(Operator):
    per_sample: ClassVar[bool] = True

    # Without one, the last input has the values.
    number: int | None
    # What is not given is the first input's.
    shape: Integers | None
    dtype: np.dtype[Any] | None
    layout: str | None

    def run(self, run: Run, *inputs: Batch) -> Batch:
        shapes = self.shape.table(run) if self.shape else inputs[0].shapes
        layout = inputs[0].layout if self.layout is None else self.layout
        names_of("layout", layout, shapes.shape[1])
        out = run.allocate(shapes, inputs[0].dtype if self.dtype is None else self.dtype, layout)
        if self.number is None:
            refuse_wider("fill_value", inputs[-1], shapes)
            values = converted(run, inputs[-1], out.dtype)
            copy_views(run, spreading(values, out), values, out.span)
        else:
            fill(run, out, out.dtype.type(self.number))
        return out


def _add_fill(
    call: Call, inputs: list[Any], number: int | None, shape: Any, dtype: Any, layout: str | None
) -> DataNode:
    values = [*map(call.data, inputs)]
    first = values[0].spec if values else Spec()
    operator = _Fill(
        number,
        None if shape is None else Integers("shape", shape, 0, 2**31),
        None if dtype is None else types.to_numpy_type(dtype),
        layout,
    )
    known = operator.shape.known() if operator.shape else first.shape
    names_of("layout", layout, None if known is None else len(known))
    dtype = first.dtype if dtype is None else operator.dtype
    spec = Spec(dtype, known, first.layout if layout is None else layout)
    return call.add(operator, values, [spec], transfers=number is not None)[0]


def full(
    fill_value: Value, /, *, shape: Numbers | None = None, layout: str | None = None, **options: Any
) -> DataNode:
    """`fill_value`, broadcast to `shape`. The result has its type."""
    with Call("full", options) as call:
        return _add_fill(call, [fill_value], None, shape, None, layout or "")


def full_like(data_like: Value, fill_value: Value, /, **options: Any) -> DataNode:
    """`fill_value`, with the shape, type and layout of `data_like`. It converts as `cast` does."""
    with Call("full_like", options) as call:
        return _add_fill(call, [data_like, fill_value], None, None, None, None)


def zeros(
    *,
    shape: Numbers | None = None,
    dtype: types.DALIDataType = types.INT32,
    layout: str | None = None,
    **options: Any,
) -> DataNode:
    """Zeros. A scalar, unless `shape` is given."""
    with Call("zeros", options) as call:
        return _add_fill(call, [], 0, () if shape is None else shape, dtype, layout or "")


def ones(
    *,
    shape: Numbers | None = None,
    dtype: types.DALIDataType = types.INT32,
    layout: str | None = None,
    **options: Any,
) -> DataNode:
    """Ones. A scalar, unless `shape` is given."""
    with Call("ones", options) as call:
        return _add_fill(call, [], 1, () if shape is None else shape, dtype, layout or "")


def zeros_like(
    data_like: Value, /, *, dtype: types.DALIDataType | None = None, **options: Any
) -> DataNode:
    """Zeros with the shape and layout of the input, and its type unless `dtype` is given."""
    with Call("zeros_like", options) as call:
        return _add_fill(call, [data_like], 0, None, dtype, None)


def ones_like(
    data_like: Value, /, *, dtype: types.DALIDataType | None = None, **options: Any
) -> DataNode:
    """Ones with the shape and layout of the input, and its type unless `dtype` is given."""
    with Call("ones_like", options) as call:
        return _add_fill(call, [data_like], 1, None, dtype, None)


@dataclass(frozen=True, eq=False)
class _OneHot(Operator):
    classes: int
    axis: int | None
    name: str
    # The off value and the on value, in the result's type.
    levels: np.ndarray[Any, Any]
    # Whether the graph tells if all samples have one element. If not, each batch must.
    settled: bool

    @property
    def per_sample(self) -> bool:  # type: ignore[override]
        return self.settled

    def _place(self, ndim: int, layout: str) -> tuple[int, str]:
        (axis,) = within("axis", [-1 if self.axis is None else self.axis], ndim + 1)
        if self.name and len(layout) != ndim:
            raise ValueError("axis_name needs an input that has a layout")
        return axis, layout[:axis] + self.name + layout[axis:] if self.name else ""

    def describe(self, spec: Spec) -> Spec:
        shape, layout = spec.shape, spec.layout
        if shape is not None and self.axis is None and _may_be_one_element(shape):
            shape, layout = None if None in shape else (), ""
        if shape is None or (self.name and layout is None):
            return Spec(self.levels.dtype)
        axis, layout = self._place(len(shape), layout or "")
        return Spec(self.levels.dtype, (*shape[:axis], self.classes, *shape[axis:]), layout)

    def run(self, run: Run, *inputs: Batch) -> Batch:
        source = compilable(run, inputs[0])
        given, layout = source.shapes, inputs[0].layout
        if self.axis is None and (given == 1).all():
            given, layout = given[:, :0], ""
        axis, layout = self._place(given.shape[1], layout)
        shapes = np.hstack(
            [given[:, :axis], same_shapes(run.size, (self.classes,)), given[:, axis:]]
        )
        out = run.allocate(shapes, self.levels.dtype, layout)
        fill(run, out, self.levels[0])
        table = np.empty((run.size, kernels.WIDTH), np.int64)
        table[:, kernels.START], table[:, kernels.SIZE] = (
            source.offsets[:-1],
            np.diff(source.offsets),
        )
        table[:, kernels.INNER] = np.multiply.reduce(given[:, axis:], axis=1)
        bits = np.dtype(f"i{out.dtype.itemsize}")
        settings = self.classes, int(self.levels.view(bits)[1])
        if run.gpu:
            rows = run.scratch.upload([table])[0].pointer(np.int64)
            pointers = source.span.pointer(source.dtype), out.span.pointer(bits)
            shares = table[:, kernels.SIZE].max() // kernels.THREADS
            run.launch(
                kernels.mark_on_gpu, run.size, shares, kernels.THREADS, rows, *settings, *pointers
            )
            return out
        arrays = source.flat(), out.flat().view(bits)

        def mark_part(start: int, stop: int) -> None:
            kernels.mark_on_cpu(table[start:stop].ravel(), *settings, *arrays)

        share(run, mark_part, run.size, len(arrays[0]))
        return out


def _may_be_one_element(shape: tuple[int | None, ...]) -> bool:
    return set(shape) <= {1, None}


def _settles_scalars(shape: tuple[int | None, ...] | None) -> bool:
    return shape is not None and (None not in shape or not _may_be_one_element(shape))


def one_hot(
    data: DataNode,
    /,
    *,
    num_classes: int = 0,
    axis: int | None = None,
    axis_name: str | None = None,
    on_value: float = 1.0,
    off_value: float = 0.0,
    dtype: types.DALIDataType = types.FLOAT,
    **options: Any,
) -> DataNode:
    """Adds an axis of length `num_classes`, with `on_value` at each element's class.

    All else is `off_value`, as is the whole axis for a class out of range. The new axis comes last,
    or at `axis`. Unless that is given, a batch of one-element samples counts as scalars. The result
    has a layout only if `axis_name` gives the new axis a letter.
    """
    with Call("one_hot", options) as call:
        source, target = call.data(data), types.to_numpy_type(dtype)
        given = np.hstack(
            [Argument.fixed("off_value", off_value), Argument.fixed("on_value", on_value)]
        )
        levels = np.empty(2, target)
        write_converted(np, levels, np.trunc(given) if target.kind in "iu" else given)
        operator = _OneHot(
            whole_number("num_classes", num_classes, 1),
            None if axis is None else whole_number("axis", axis, -64),
            names_of("axis_name", axis_name, 1) or "",
            levels,
            axis is not None or _settles_scalars(source.spec.shape),
        )
        return call.add(operator, [source], [operator.describe(source.spec)])[0]
