from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from headrace import types
from headrace.fn._call import Call
from headrace.fn.decoders._images import add_decoder
from headrace.graph.arguments import Argument
from headrace.graph.node import DataNode, Operator, Spec
from headrace.imaging.decoding import Decode
from headrace.memory.batch import Batch
from headrace.runtime.run import Run
from headrace.storage.file_table import FileTable

_BYTES = np.dtype(np.uint8)


@dataclass(frozen=True, eq=False)
class _Read(Operator):
    per_sample: ClassVar[bool] = True

    table: FileTable
    index: Argument

    def run(self, run: Run, *inputs: Batch) -> Batch:
        indices = self.index.values(run)[:, 0].astype(np.int64)
        run.samples_read[run.node] = self.table, indices
        return self.table.read(run, indices)


@dataclass(frozen=True, eq=False)
class _LookUp(Operator):
    per_sample: ClassVar[bool] = True

    rows: np.ndarray[Any, Any]
    index: Argument

    def run(self, run: Run, *inputs: Batch) -> Batch:
        return run.from_host(self.rows[self.index.values(run)[:, 0].astype(np.int64)])


def look_up(rows: Any, index: DataNode, /, **options: Any) -> DataNode:
    """`rows[index]`, such as the label of a file."""
    with Call("planned.look_up", options) as call:
        rows = np.asarray(rows)
        if not (rows.ndim and len(rows)):
            raise ValueError(f"rows needs at least one row, but has the shape {rows.shape}")
        spec = Spec(types.to_numpy_type(rows.dtype), rows.shape[1:], "")
        return call.add(_LookUp(rows, Argument("index", index, 1, 0, len(rows) - 1)), [], [spec])[0]


def read(table: FileTable, index: DataNode, /, **options: Any) -> DataNode:
    """The bytes of the table's file number `index`."""
    with Call("planned.read", options) as call:
        operator = _Read(table, Argument("index", index, 1, 0, len(table) - 1))
        return call.add(operator, [], [Spec(_BYTES, (None,), "")])[0]


def decode(encoded: DataNode, /, **options: Any) -> DataNode:
    """What Pillow's `open(file).convert("RGB")` gives, which ignores a JPEG's EXIF orientation."""
    with Call("planned.decode", options) as call:
        return add_decoder(call, Decode(types.RGB, _BYTES, None), encoded)
