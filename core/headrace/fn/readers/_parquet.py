"""Reads the rows of Parquet files."""

import collections
import contextlib
import functools
import os
import threading
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from headrace.fn._call import whole_number
from headrace.fn.readers._reader import (
    OneOrMore,
    ReaderCall,
    Records,
    gathered,
    outputs_of,
    strings,
)
from headrace.graph.node import Spec
from headrace.kernels.files import copy_ranges
from headrace.memory.batch import Batch, Table, offsets_of
from headrace.runtime.run import Run
from headrace.runtime.sampling import GroupSampling, Sampling
from headrace.storage.access import Access
from headrace.storage.archives import Archives, owners_of
from headrace.storage.file_table import refuse_large, refuse_samples
from headrace.storage.indexes import naming
from headrace.storage.threads import concurrently

if TYPE_CHECKING:
    from headrace.formats.parquet import Column

_REMOTE_GROUPS_AT_ONCE = 16


class _Group:
    """A row group in memory. Of the batches that want it at once, one reads it."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.values: list[np.ndarray] = []
        # For each row, and each column in turn: the address of its values, its fault, its shape.
        self.rows = np.empty((0, 0), np.int64)
        self.address = 0

    def fill(self, columns: list["Column"]) -> None:
        self.values = [column.samples.values for column in columns]
        fields = [(c.samples.addresses(slice(None)), c.faults, c.samples.shapes) for c in columns]
        self.rows = np.ascontiguousarray(np.column_stack(sum(fields, ())), np.int64)
        self.address = self.rows.ctypes.data


class _RecentGroups:
    """The `room` row groups that were wanted last. Another process starts with none."""

    def __init__(self, room: int) -> None:
        self._room = room
        self._empty()

    def _empty(self) -> None:
        self._groups: collections.OrderedDict[int, _Group] = collections.OrderedDict()
        self._lock, self._process = threading.Lock(), os.getpid()

    def __reduce__(self) -> tuple[Any, ...]:
        return _RecentGroups, (self._room,)

    def __contains__(self, number: int) -> bool:
        return number in self._groups

    def hold(self, numbers: list[int]) -> list[_Group]:
        if self._process != os.getpid():  # forked, perhaps while a lock was held
            self._empty()
        with self._lock:
            groups = [self._groups.pop(n) if n in self._groups else _Group() for n in numbers]
            self._groups.update(zip(numbers, groups, strict=True))
            while len(self._groups) > self._room:
                self._groups.popitem(last=False)
        return groups


class _Rows:
    def __init__(self, archives: Archives, columns: list[str], max_memory: int) -> None:
        from headrace.formats import parquet  # it imports PyArrow

        self._archives, self._columns, self._format = archives, columns, parquet
        scan = functools.partial(parquet.scan_parquet, columns)
        indexes = archives.scan(f"parquet {columns}", scan, ahead=0)
        kinds = [list(zip(i["axes"].tolist(), i["types"].tolist(), strict=True)) for i in indexes]
        for file, kind in enumerate(kinds):
            for column, ours, first in zip(columns, kind, kinds[0], strict=True):
                if ours != first:
                    raise ValueError(
                        f"the column {column!r} is {first[0]}-D {first[1]} in {archives.paths[0]}, "
                        f"but {ours[0]}-D {ours[1]} in {archives.paths[file]}"
                    )
        self._kinds, self._max_memory = kinds[0], max_memory
        self._first_groups = offsets_of(np.array([len(index["rows"]) for index in indexes]))
        self.first_rows = offsets_of(np.concatenate([index["rows"] for index in indexes]))
        self._sizes = np.concatenate([index["bytes"] for index in indexes])
        self._recent = _RecentGroups(len(self._sizes))
        self._sampling: GroupSampling | None = None

    def arrange(self, sampling: Sampling, shuffled: bool) -> Sampling:
        used = np.arange(len(self._sizes))
        if sampling.subset is not None:
            visits = owners_of(self.first_rows, sampling.subset)
            used = np.unique(visits)
        if self._sizes[used].sum() <= self._max_memory:
            return sampling
        largest = int(self._sizes[used].max())
        room = self._max_memory // largest
        self._recent = _RecentGroups(room)
        if room < 2:
            raise ValueError(
                f"max_memory={self._max_memory:,} does not hold two row groups of {largest:,} "
                "bytes; raise it, or write the files with a smaller row_group_size"
            )
        if shuffled:  # batches in flight span the end of one window and the start of the next
            self._sampling = GroupSampling(sampling, self.first_rows, room // 2)
            return self._sampling
        if sampling.subset is not None and np.count_nonzero(np.diff(visits)) > 4 * len(used):
            raise ValueError(
                "indices jumps between more row groups than max_memory holds, so each would be "
                "read over and over; sort the indices, or shuffle"
            )
        return sampling

    def _load(self, number: int, group: _Group) -> None:
        file = int(owners_of(self._first_groups, np.array([number]))[0])
        path, own = self._archives.paths[file], number - int(self._first_groups[file])
        with group.lock:
            if group.address:
                return
            with self._archives.open(file) as stream, naming(f"{path}, row group {own}"):
                group.fill(self._format.read_row_group(stream, own, self._columns))

    def _loaded(self, run: Run, numbers: list[int]) -> list[_Group]:
        groups = self._recent.hold(numbers)
        absent = [pair for pair in zip(numbers, groups, strict=True) if not pair[1].address]
        width = _REMOTE_GROUPS_AT_ONCE if self._archives.remote else run.workers.count
        list(concurrently(lambda pair: self._load(*pair), absent, width if len(absent) > 1 else 1))
        return groups

    def _read_ahead(self, run: Run, upcoming: list[int]) -> None:
        """Twice as many rows as the batch uses up, so that a window starts without a wait."""
        absent = np.array([number for number in upcoming if number not in self._recent], np.int64)
        if not len(absent):
            return
        self._recent.hold([n for n in upcoming if n in self._recent])  # so that others go first
        before = offsets_of(self.first_rows[absent + 1] - self.first_rows[absent])[:-1]
        with contextlib.suppress(OSError, ValueError):  # it will come again, with its own batch
            self._loaded(run, absent[before < 2 * run.size].tolist())

    def read(self, run: Run, indices: Table) -> tuple[Batch, ...]:
        upcoming = self._sampling.upcoming if self._sampling else []
        owners = owners_of(self.first_rows, indices)
        numbers, places = np.unique(owners, return_inverse=True)
        groups = self._loaded(run, numbers.tolist())
        if upcoming:
            self._read_ahead(run, upcoming)
        edges = offsets_of(np.array([2 + axes for axes, _ in self._kinds]))
        facts = np.empty((len(indices), edges[-1]), np.int64)
        size, rows = facts.strides[0], indices - self.first_rows[owners]
        copy_ranges(
            1,
            np.array([group.address for group in groups])[places] + rows * size,
            np.full_like(rows, size),
            facts.ctypes.data + np.arange(len(rows)) * size,
        )

        def source(sample: int) -> str:
            file = owners_of(self._first_groups, owners[[sample]])[0]
            row = indices[sample] - self.first_rows[self._first_groups[file]]
            return f"{self._archives.paths[file]}, row {row}"

        def take(output: int) -> Batch:
            own, dtype = (
                facts[:, edges[output] : edges[output + 1]],
                np.dtype(self._kinds[output][1]),
            )
            addresses, faults, shapes = own[:, 0].copy(), own[:, 1], own[:, 2:].copy()
            name, causes = self._columns[output], self._format.FAULTS
            refuse_samples(faults, lambda k: f"its {name!r} {causes[faults[k]]}", source)
            refuse_large(shapes.prod(axis=1) * dtype.itemsize, self._archives.table.limit, source)
            return gathered(run, addresses, shapes, dtype, output)

        return outputs_of(run, take, source)


def parquet(
    paths: OneOrMore, columns: str | Sequence[str], *, max_memory: int = 2 << 30, **options: Any
) -> Any:
    """Reads the rows of Parquet files, through PyArrow. Returns an output for each of `columns`.

    A number comes as a scalar, bytes and text as a row of uint8, and nested lists as an array.
    "objects.bbox" is a field of a struct. A Hugging Face image or audio column gives its encoded
    bytes. `paths` may hold globs and brace ranges.

    Row groups are read whole, and up to `max_memory` bytes of them are kept. If all fit, shuffling
    is like any reader's. Otherwise each epoch shuffles the row groups, and then shuffles together
    the rows of as many as fill half of `max_memory`.

    It also takes the arguments of all `readers`.
    """
    with ReaderCall("parquet", options) as call:
        patterns, names = strings("paths", paths), strings("columns", columns)
        room = whole_number("max_memory", max_memory, 1)

        def load(access: Access) -> Records:
            archives = Archives(access, patterns)
            found = _Rows(archives, names, room)
            sizes = np.array([stamp.size for stamp in archives.stamps])
            size, digest = int(found.first_rows[-1]), archives.paths.digest(found.first_rows, sizes)
            return Records(size, digest, found.read, archives.remote, found.arrange)

        outputs = call.add_reader(load, [Spec(None, None, "")] * len(names))
        return outputs if len(outputs) > 1 else outputs[0]
