"""Numeric arguments that are either constant or computed for each sample."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from headrace.errors import SampleError
from headrace.graph.node import DataNode
from headrace.types import ScalarConstant

if TYPE_CHECKING:
    from headrace.runtime.run import Run

Number: TypeAlias = float | DataNode
Numbers: TypeAlias = float | Sequence[float] | np.ndarray[Any, Any] | DataNode
Floats: TypeAlias = np.ndarray[Any, np.dtype[np.float64]]


class Argument:
    """A row of finite numbers for each sample, checked alike whether constant or computed.

    With `width`, a row has that many; one number stands for all unless `exact`. Without it, a row
    is as long as given.
    """

    def __init__(
        self,
        name: str,
        value: Any,
        width: int | None = 1,
        low: float = -math.inf,
        high: float = math.inf,
        *,
        exact: bool = False,
    ) -> None:
        self.name, self._width, self._exact, self._low, self._high = name, width, exact, low, high
        computed = isinstance(value, DataNode) and not isinstance(value, ScalarConstant)
        self.data_node: DataNode | None = value if computed else None
        self.constant: Floats | None = None
        self._repeated = np.empty((0, 0))
        if self.data_node is not None:
            if self.data_node.device != "cpu":
                raise ValueError(f"{name} must be computed on the CPU; add .cpu() to it")
            return
        try:
            numbers = np.asarray(value)
        except (TypeError, ValueError):
            numbers = np.asarray(None)
        if numbers.dtype.kind not in "biuf":
            raise TypeError(f"{name} must be numbers or one operator's output, not {value!r}")
        try:
            self.constant = self._checked(numbers.reshape(1, -1))[0]
        except SampleError as error:
            raise ValueError(str(error)) from None

    @classmethod
    def fixed(cls, name: str, value: Any, *limits: Any, exact: bool = False) -> Floats:
        """The checked row of an argument that cannot vary."""
        constant = cls(name, value, *limits, exact=exact).constant
        if constant is None:
            raise TypeError(f"{name} must be constant; it cannot be an operator's output")
        return constant

    def values(self, run: "Run") -> Floats:
        """One row for each sample. Do not change it."""
        if self.constant is not None:
            repeated = self._repeated
            if len(repeated) < run.size:
                repeated = self._repeated = np.tile(self.constant, (run.size, 1))
            return repeated[: run.size]
        batch = run.values[self.data_node]
        if batch.common_shape() is None:
            raise ValueError(f"{self.name} must have one shape, but {batch.describe_ragged()}")
        return self._checked(batch.flat().reshape(run.size, -1))

    def _checked(self, rows: np.ndarray[Any, Any]) -> Floats:
        count = rows.shape[1]
        if count == 0 or not (self._width in (None, count) or (count == 1 and not self._exact)):
            raise SampleError(0, f"{self.name} needs {self._width or 'some'} values, not {count}")
        values = np.empty((len(rows), self._width or count))
        values[:] = rows
        if rows.dtype.kind != "f" and (self._low, self._high) == (-math.inf, math.inf):
            return values
        least, most = values.min(), values.max()
        if not (self._low <= least and most <= self._high and math.isfinite(most - least)):
            valid = np.isfinite(values) & (values >= self._low) & (values <= self._high)
            sample, column = np.argwhere(~valid)[0]
            bounded = self._low > -math.inf
            limits = f"from {self._low:g} to {self._high:g}" if bounded else "finite"
            raise SampleError(
                sample, f"{self.name} must be {limits}, not {values[sample, column]:g}"
            )
        return values


class Integers(Argument):
    """A row of whole numbers for each sample, such as a shape. It may be empty."""

    def __init__(self, name: str, value: Any, low: float = -(2**53), high: float = 2**53) -> None:
        super().__init__(name, value, None, low, high)

    def table(self, run: "Run") -> np.ndarray[Any, np.dtype[np.int64]]:
        return self.values(run).astype(np.int64)

    def known(self) -> tuple[int | None, ...] | None:
        """The row, as far as it is known before the pipeline runs."""
        if self.constant is not None:
            return tuple(map(int, self.constant))
        shape = self.data_node.spec.shape if self.data_node is not None else None
        if shape is None or None in shape:
            return None
        return (None,) * math.prod(extent or 0 for extent in shape)

    def _checked(self, rows: np.ndarray[Any, Any]) -> Floats:
        values = super()._checked(rows) if rows.size else np.empty(rows.shape)
        if rows.dtype.kind == "f" and (broken := np.argwhere(values % 1)).size:
            sample, column = broken[0]
            raise SampleError(sample, f"{self.name} must be whole, not {values[sample, column]:g}")
        return values


def joined_values(arguments: Sequence[Argument], run: "Run") -> Floats:
    """Arguments side by side, such as a height and a width that were given apart."""
    columns = [argument.values(run) for argument in arguments]
    return columns[0] if len(columns) == 1 else np.concatenate(columns, axis=1)


def joined_constants(arguments: Sequence[Argument]) -> list[float] | None:
    rows = [argument.constant for argument in arguments if argument.constant is not None]
    return np.hstack(rows).tolist() if len(rows) == len(arguments) else None
