"""Random numbers. A sample's draws depend on the seed, its epoch and place, and the operator."""

import math
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from headrace import types
from headrace.errors import SampleError
from headrace.fn._call import Call, one_of
from headrace.fn._tensors.basics import constant_of
from headrace.fn._tensors.copying import copy_views, share, view_table
from headrace.fn._tensors.elementwise import apply, per_sample, temporary
from headrace.graph.arguments import Argument, Floats, Integers, Number, Numbers
from headrace.graph.node import DataNode, Operator, Spec, Value
from headrace.kernels.convert import write_converted
from headrace.kernels.random import GOLDEN, GRAIN, draw_at, draw_from_keys, to_beta
from headrace.memory.batch import Batch, Table, offsets_of
from headrace.runtime.run import Run

__all__ = ["beta", "choice", "coin_flip", "normal", "uniform"]

# A sample of at most this many values is quicker to draw on the host, wherever it is wanted.
_FEW = 64
# The positive float32 numbers.
_SMALLEST, _LARGEST = 1e-45, 3.5e38
# How far from 1 probabilities may add up.
_SLACK = 1e-4


def _shapes(run: Run, like: tuple[Batch, ...], shape: Integers | None) -> Table:
    if like:
        return like[0].shapes
    return shape.table(run) if shape else np.empty((run.size, 0), np.int64)


def _for_each_draw(values: Table, sizes: Table) -> Any:
    return values[0] if (values == values[0]).all() else np.repeat(values, sizes)


def _draws_in_bulk(run: Run, shapes: Table) -> Batch:
    """Uniform draws on the stage's device, which grow from one of the host's for each sample."""
    keys = (run.random(np.arange(run.size + 1)) / GRAIN).astype(np.uint64)
    draws = temporary(run, shapes, np.float64)
    ends, values = draws.offsets, draws.flat()
    if run.gpu:
        steps = run.xp.arange(1, len(values) + 1, dtype=np.uint64) * GOLDEN

        def draw(xp: Any, out: Any, start: Any) -> None:
            out[...] = draw_at(steps.reshape(out.shape) + start)

        apply(run, draw, draws, [per_sample(run, keys - ends[:-1].astype(np.uint64) * GOLDEN)])
        return draws

    def draw_part(start: int, stop: int) -> None:
        draw_from_keys(keys[start:stop], ends[start : stop + 1], values)

    share(run, draw_part, run.size, len(values))
    return draws


@dataclass(frozen=True, eq=False)
class _Distribution(Operator):
    per_sample: ClassVar[bool] = True
    random: ClassVar[bool] = True
    # Whether `transform` runs on the GPU too.
    portable: ClassVar[bool] = True

    parameters: tuple[Argument, ...]
    shape: Integers | None
    dtype: np.dtype[Any]
    # Decided by the graph alone, since it changes the values.
    in_bulk: bool

    def columns(self, run: Run) -> list[Floats]:
        """The checked parameters of `transform`, each with a value for each sample."""
        return [column for parameter in self.parameters for column in parameter.values(run).T]

    def transform(self, xp: Any, draws: Any, *parameters: Any) -> Any:
        """Turns uniform draws, which it may overwrite, into values."""
        raise NotImplementedError

    def run(self, run: Run, *inputs: Batch) -> Batch:
        shapes, columns = _shapes(run, inputs, self.shape), self.columns(run)
        if self.in_bulk:
            out = run.allocate(shapes, self.dtype)
            operands = [per_sample(run, column) for column in columns]
            apply(run, self._write, out, [_draws_in_bulk(run, shapes), *operands])
            return out
        sizes = np.multiply.reduce(shapes, axis=1)
        draws = run.random(offsets_of(sizes))
        columns = [column.repeat(sizes) for column in columns]
        values = np.empty(len(draws), self.dtype)

        def transform_part(start: int, stop: int) -> None:
            self._write(np, *(array[start:stop] for array in (values, draws, *columns)))

        share(run, transform_part, len(draws), len(draws))
        return run.from_host(values, shapes)

    def _write(self, xp: Any, out: Any, *operands: Any) -> None:
        write_converted(xp, out, self.transform(xp, *operands))


class _CoinFlip(_Distribution):
    def transform(self, xp: Any, draws: Any, *parameters: Any) -> Any:
        return draws < parameters[0]


class _Range(_Distribution):
    def columns(self, run: Run) -> list[Floats]:
        low, high = super().columns(run)
        if (low > high).any():
            raise SampleError((low > high).argmax(), "range must be [low, high]")
        if self.dtype.kind != "f":
            return [low, high - low, high]
        return [low, high - low, np.nextafter(high.astype(self.dtype), low.astype(self.dtype))]

    def transform(self, xp: Any, draws: Any, *parameters: Any) -> Any:
        low, width, top = parameters
        draws *= width
        draws += low
        return xp.minimum(draws, top, out=draws)


class _Normal(_Distribution):
    def transform(self, xp: Any, draws: Any, *parameters: Any) -> Any:
        """Box and Muller's method. A draw's last bits give the angle."""
        real = np.float64 if self.dtype.itemsize == 8 else np.float32
        radius = xp.sqrt(real(-2) * xp.log((1 - draws).astype(real)))
        draws *= 2.0**30
        draws -= xp.floor(draws)
        radius *= xp.cos(draws.astype(real) * real(2 * math.pi))
        xp.multiply(radius, parameters[1], out=draws)
        draws += parameters[0]
        return draws


class _Beta(_Distribution):
    portable = False

    def transform(self, xp: Any, draws: Any, *parameters: Any) -> Any:
        to_beta(draws, *parameters)
        return draws


class _Among(_Distribution):
    def run(self, run: Run, *inputs: Batch) -> Batch:
        shapes, (given,) = _shapes(run, inputs, self.shape), self.parameters
        rows = given.values(run) if given.constant is None else given.constant[None]
        values, sizes = np.empty(rows.shape, self.dtype), np.multiply.reduce(shapes, axis=1)
        write_converted(np, values, rows)
        picks = (run.random(offsets_of(sizes)) * rows.shape[1]).astype(np.int64)
        if len(rows) > 1:
            picks += np.repeat(np.arange(0, rows.size, rows.shape[1]), sizes)
        return run.from_host(values.take(picks), shapes)


def _shaping(
    call: Call, shape_like: DataNode | None, shape: Any
) -> tuple[list[DataNode], Integers | None, tuple[int | None, ...] | None]:
    """The input or the argument that gives the shape, and what is known of it."""
    if shape_like is not None:
        if shape is not None:
            raise ValueError("give an input to take the shape from, or shape, not both")
        like = call.data(shape_like)
        return [like], None, like.spec.shape
    extents = None if shape is None else Integers("shape", shape, 0, 2**31)
    return [], extents, extents.known() if extents else ()


def _add(
    call: Call,
    kind: type[_Distribution],
    parameters: tuple[Argument, ...],
    shape_like: DataNode | None,
    shape: Any,
    dtype: Any,
    seed: int | None,
) -> DataNode:
    inputs, extents, known = _shaping(call, shape_like, shape)
    few = not inputs and known is not None and math.prod(e or _FEW + 1 for e in known) <= _FEW
    operator = kind(parameters, extents, types.to_numpy_type(dtype), kind.portable and not few)
    return call.add(operator, inputs, [Spec(operator.dtype, known, "")], seed, transfers=True)[0]


def coin_flip(
    shape_like: DataNode | None = None,
    /,
    *,
    probability: Number = 0.5,
    shape: Numbers | None = None,
    dtype: types.DALIDataType = types.INT32,
    seed: int | None = None,
    **options: Any,
) -> DataNode:
    """1 with the given probability, else 0. A scalar, unless `shape` or an input gives a shape."""
    with Call("random.coin_flip", options) as call:
        chance = Argument("probability", probability, 1, 0, 1)
        return _add(call, _CoinFlip, (chance,), shape_like, shape, dtype, seed)


def uniform(
    shape_like: DataNode | None = None,
    /,
    *,
    range: Numbers | None = None,
    values: Numbers | None = None,
    shape: Numbers | None = None,
    dtype: types.DALIDataType = types.FLOAT,
    seed: int | None = None,
    **options: Any,
) -> DataNode:
    """Uniform in `range`, by default [-1, 1), or among `values`. Integer types round the draw."""
    with Call("random.uniform", options) as call:
        if values is not None:
            if range is not None:
                raise ValueError("give range or values, not both")
            among = Argument("values", values, None)
            return _add(call, _Among, (among,), shape_like, shape, dtype, seed)
        ends = Argument("range", (-1, 1) if range is None else range, 2, exact=True)
        if ends.constant is not None and ends.constant[0] > ends.constant[1]:
            raise ValueError(f"range must be [low, high], not {range}")
        return _add(call, _Range, (ends,), shape_like, shape, dtype, seed)


def normal(
    shape_like: DataNode | None = None,
    /,
    *,
    mean: Number = 0.0,
    stddev: Number = 1.0,
    shape: Numbers | None = None,
    dtype: types.DALIDataType = types.FLOAT,
    seed: int | None = None,
    **options: Any,
) -> DataNode:
    """Normally distributed. A scalar, unless `shape` or an input gives a shape.

    Integer types round the draw, and saturate.
    """
    with Call("random.normal", options) as call:
        parameters = Argument("mean", mean), Argument("stddev", stddev)
        return _add(call, _Normal, parameters, shape_like, shape, dtype, seed)


def beta(
    shape_like: DataNode | None = None,
    /,
    *,
    alpha: Number = 1.0,
    beta: Number = 1.0,
    shape: Numbers | None = None,
    dtype: types.DALIDataType = types.FLOAT,
    seed: int | None = None,
    **options: Any,
) -> DataNode:
    """In [0, 1], with a density in proportion to `x ** (alpha - 1) * (1 - x) ** (beta - 1)`.

    `alpha` and `beta` are positive, and `dtype` is FLOAT or FLOAT64. The host draws the values.
    """
    with Call("random.beta", options) as call:
        one_of("dtype", types.to_dali_type(dtype), (types.FLOAT, types.FLOAT64))
        given = {"alpha": alpha, "beta": beta}
        parameters = tuple(Argument(*item, 1, _SMALLEST, _LARGEST) for item in given.items())
        return _add(call, _Beta, parameters, shape_like, shape, dtype, seed)


def _check_chances(chances: Floats, ends: Table) -> None:
    """There is at least one for each sample."""
    totals, least = (f.reduceat(chances, ends[:-1]) for f in (np.add, np.minimum))
    wrong = ~((least >= 0) & (abs(totals - 1) < _SLACK))
    if wrong.any():
        sample = wrong.argmax()
        raise SampleError(
            sample, f"p must not be negative and must add up to 1; its sum is {totals[sample]:g}"
        )


def _refuse_choice_from(dtype: np.dtype[Any] | None, ndim: int) -> None:
    if ndim == 0 and dtype is not None and dtype.kind not in "iu":
        raise TypeError(f"a scalar input is a count, so it must be an integer, not {dtype}")


@dataclass(frozen=True, eq=False)
class _Choice(Operator):
    per_sample: ClassVar[bool] = True
    random: ClassVar[bool] = True

    chances: Argument | None
    shape: Integers | None

    def run(self, run: Run, *inputs: Batch) -> Batch:
        source, shapes = inputs[0], _shapes(run, inputs[1:], self.shape)
        ndim, sizes = source.shapes.shape[1], np.multiply.reduce(shapes, axis=1)
        _refuse_choice_from(source.dtype, ndim)
        counts = source.shapes[:, 0] if ndim else source.flat().astype(np.int64)
        if counts.min() < 1:
            raise SampleError(counts.argmin(), "there is nothing to choose from")
        picks = self._picks(run, counts, sizes)
        if ndim == 0:
            return run.from_host(picks.astype(source.dtype), shapes)
        layout = _layout_of_choice(source.layout, shapes.shape[1])
        out = run.allocate(np.hstack([shapes, source.shapes[:, 1:]]), source.dtype, layout)
        same = constant_of(run.node.inputs[0])
        starts = 0 if same else np.repeat(source.offsets[:-1], sizes)
        if ndim == 1:
            picks += starts
            source.flat().take(picks, out=out.flat(), mode="clip")  # which needs no buffer
        elif len(picks):
            lengths = np.repeat(np.diff(source.offsets) // counts, sizes)
            table = view_table(
                lengths[:, None], starts + picks * lengths, 1, offsets_of(lengths)[:-1]
            )
            copy_views(run, table, source, out.span)
        return out

    def _picks(self, run: Run, counts: Table, sizes: Table) -> Table:
        draws = run.random(offsets_of(sizes))
        if self.chances is None:
            draws *= _for_each_draw(counts, sizes)
            return draws.astype(np.int64)
        if (chances := self.chances.constant) is not None:
            lengths = np.full(run.size, len(chances))
        else:
            given = run.values[self.chances.data_node]
            chances, lengths = given.flat().astype(np.float64), np.diff(given.offsets)
        if (lengths != counts).any():
            sample = (lengths != counts).argmax()
            raise SampleError(sample, f"p needs {counts[sample]} values, not {lengths[sample]}")
        if self.chances.constant is not None:
            edges = np.cumsum(chances)
            return np.asarray(np.searchsorted(edges, draws * edges[-1], "right"))
        ends = offsets_of(lengths)
        _check_chances(chances, ends)
        # Whole numbers add up exactly, so a sample's pick does not depend on the ones before it.
        edges = offsets_of((chances * 2.0**36).astype(np.int64))
        floors, totals = (np.repeat(v, sizes) for v in (edges[ends[:-1]], np.diff(edges[ends])))
        found = np.searchsorted(edges[1:], floors + (draws * totals).astype(np.int64), "right")
        picks: Table = found - np.repeat(ends[:-1], sizes)
        return picks


def _layout_of_choice(layout: str, drawn_axes: int) -> str:
    return layout[1 - drawn_axes :] if drawn_axes <= 1 else ""


def choice(
    a: Value,
    shape_like: DataNode | None = None,
    /,
    *,
    p: Numbers | None = None,
    shape: Numbers | None = None,
    seed: int | None = None,
    **options: Any,
) -> DataNode:
    """Picks from `a` along its first axis, with replacement; or from `range(a)` if it is a scalar.

    `p` gives the probability of each, and is even by default. There is one pick, unless `shape` or
    a second input gives a shape to fill. The result has the type of `a`. It runs on the CPU.
    """
    with Call("random.choice", options) as call:
        source, call.device = call.data(a), one_of("device", call.device or "cpu", ["cpu"])
        if source.device != "cpu":
            raise ValueError("the input must be on the CPU; add .cpu() to it")
        like, extents, known = _shaping(call, shape_like, shape)
        chances = None if p is None else Argument("p", p, None, 0, 1)
        if chances and chances.constant is not None and abs(chances.constant.sum() - 1) >= _SLACK:
            raise ValueError(f"p must add up to 1, not {chances.constant.sum():g}")
        dtype, given, layout = source.spec
        spec = Spec(dtype)
        if given is not None:
            _refuse_choice_from(dtype, len(given))
            if known is not None:
                spec = Spec(
                    dtype, known + given[1:], layout and _layout_of_choice(layout, len(known))
                )
        return call.add(_Choice(chances, extents), [source, *like], [spec], seed, transfers=True)[0]
