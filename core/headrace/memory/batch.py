"""A batch as operators see it: one flat buffer, and a table of shapes."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from headrace.memory.order import Mark
from headrace.memory.span import Span

Table: TypeAlias = np.ndarray[Any, np.dtype[np.int64]]


def offsets_of(sizes: Table) -> Table:
    """Where each of some things laid end to end starts, and where the last one ends."""
    offsets = np.zeros(len(sizes) + 1, np.int64)
    np.add.accumulate(sizes, out=offsets[1:])
    return offsets


def same_shapes(samples: int, shape: tuple[int, ...]) -> Table:
    shapes = np.empty((samples, len(shape)), np.int64)
    shapes[:] = shape
    return shapes


def common_shape(shapes: Table) -> tuple[int, ...] | None:
    """The shape that all samples have, if there is one."""
    rows = shapes.tobytes()
    if rows != rows[: 8 * shapes.shape[1]] * len(shapes):
        return None
    return tuple(shapes[0].tolist()) if len(shapes) else (0,) * shapes.shape[1]


@dataclass(eq=False, slots=True)
class Batch:
    """Samples lie end to end, each dense and row-major. `offsets` counts elements."""

    span: Span
    shapes: Table
    offsets: Table
    dtype: np.dtype[Any]
    layout: str = ""
    # Names a sample by where it came from.
    source: Callable[[int], str] | None = None
    # Set where the batch leaves the stream that fills it.
    ready: Mark | None = None

    def __len__(self) -> int:
        return len(self.shapes)

    def ready_at(self, mark: Mark | None) -> "Batch":
        return Batch(
            self.span, self.shapes, self.offsets, self.dtype, self.layout, self.source, mark
        )

    def common_shape(self) -> tuple[int, ...] | None:
        return common_shape(self.shapes)

    def describe_ragged(self) -> str:
        other = int((self.shapes != self.shapes[0]).any(axis=1).argmax())
        first, second = (tuple(self.shapes[sample].tolist()) for sample in (0, other))
        return f"sample 0 has shape {first} but sample {other} has shape {second}"

    def flat(self) -> Any:
        """For kernels. Always writable, or Numba would compile them again for read-only input."""
        span = self.span
        if span.read_only:
            span = Span(span.address, span.nbytes, span.gpu, span.lease)
        return span.array(self.dtype)

    def part(self, start: int, stop: int) -> "Batch":
        """Some neighbouring samples, in the same memory."""
        offsets, size, source = self.offsets[start : stop + 1], self.dtype.itemsize, self.source
        first, last = int(offsets[0]), int(offsets[-1])
        span = self.span.part(first * size, (last - first) * size)
        named = source and (lambda sample: source(start + sample))
        return Batch(span, self.shapes[start:stop], offsets - first, self.dtype, self.layout, named)

    def sample_span(self, sample: int) -> Span:
        start, stop = self.offsets[sample : sample + 2].tolist()
        return self.span.part(start * self.dtype.itemsize, (stop - start) * self.dtype.itemsize)

    def sample(self, sample: int) -> Any:
        return self.sample_span(sample).array(self.dtype, tuple(self.shapes[sample].tolist()))


def new_batch(
    allocate: Callable[[int], Span], shapes: Table, dtype: np.dtype[Any], layout: str = ""
) -> Batch:
    offsets = offsets_of(np.multiply.reduce(shapes, axis=1))
    return Batch(allocate(int(offsets[-1]) * dtype.itemsize), shapes, offsets, dtype, layout)
