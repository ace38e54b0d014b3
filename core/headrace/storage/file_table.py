"""Many local files, and the reading of a batch of them."""

import functools
import os
import unicodedata
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, BinaryIO, NamedTuple, TypeAlias

import numpy as np

from headrace.errors import SampleError
from headrace.kernels.files import OPEN_FLAGS, UNKNOWN_SIZE, UNREADABLE, read_files, read_ranges
from headrace.kernels.threads import MOST_THREADS
from headrace.memory.batch import Batch, Table
from headrace.once import once
from headrace.storage.local import Stamp, Storage
from headrace.storage.paths import PathLike, Paths

if TYPE_CHECKING:
    from headrace.runtime.run import Run

MAX_RECORD_BYTES = 2 << 30
_FILES_PER_TASK, _BYTES_PER_TASK = 64, 4 << 20
_FILES_PER_THREAD = 48
# One try to learn the sizes, one to read, and two more for files that are being replaced.
_TRIES = 4

# Given how many threads its kernels may use, it does the things from a start to a stop.
Task: TypeAlias = Callable[[int, int, int], None]


class Ranges(NamedTuple):
    """Stretches of a table's files, and the address that each is read to."""

    files: Table
    starts: Table
    sizes: Table
    addresses: Table


def _share(run: "Run", task: Task, count: int, per_task: int) -> None:
    """`per_task` things are worth a thread."""
    if run.program.gpu:  # the cores are idle then, and it is the GIL that is scarce
        wanted = min(count // min(per_task, _FILES_PER_THREAD), MOST_THREADS)
        run.workers.lend(lambda threads: task(threads, 0, count), wanted)
    else:
        run.workers.share(functools.partial(task, 1), run.workers.split(count, per_task))


def share_bytes(run: "Run", task: Task, sizes: Table) -> None:
    """Shares out the moving of things of these sizes."""
    per_task = _BYTES_PER_TASK * len(sizes) // (int(sizes.sum()) + 1)
    _share(run, task, len(sizes), min(max(per_task, 1), _FILES_PER_TASK))


def refuse_samples(bad: Any, why: Callable[[int], str], source: Callable[[int], str]) -> None:
    """Raises for the samples where `bad` is set, if there are any."""
    if bad.any():
        raise SampleError.of({k: why(k) for k in np.flatnonzero(bad).tolist()}, source)


def refuse_large(sizes: Table, limit: int, source: Callable[[int], str]) -> None:
    refuse_samples(
        sizes > limit,
        lambda sample: f"it has {sizes[sample]:,} bytes, more than max_record_bytes={limit:,}",
        source,
    )


class FileTable:
    """Relative paths are taken from the current folder at the time the table is made."""

    storage = Storage()

    def __init__(self, names: Iterable[PathLike] | Paths, limit: int = MAX_RECORD_BYTES) -> None:
        self.paths = paths = names if isinstance(names, Paths) else Paths(names)
        self.limit = limit
        self._folder = np.frombuffer(bytearray(paths.folder), np.uint8)
        # As last seen. A file whose size is known is read in one visit.
        self._sizes = np.full(len(paths), UNKNOWN_SIZE)

    def __len__(self) -> int:
        return len(self._sizes)

    @once
    def digest(self) -> str:
        return self.paths.digest()

    def stamps(self) -> list[Stamp]:
        return [self.storage.stamp(self.paths[file]) for file in range(len(self))]

    def open(self, file: int, ahead: int) -> BinaryIO:
        """Once `stamps` has been called. A remote file is read `ahead` bytes at a time."""
        return self.storage.open(self.paths[file])

    def read(self, run: "Run", indices: Table) -> Batch:
        sizes, found = self._sizes[indices], np.empty_like(indices)
        source = self.paths.namer(indices)
        for _ in range(_TRIES):
            expected = np.full_like(sizes, UNKNOWN_SIZE) if sizes.min() < 0 else sizes
            batch = run.allocate(np.maximum(expected, 0)[:, None], np.uint8)
            self._read_whole(run, indices, expected, batch, found)
            if found.tobytes() == expected.tobytes():
                batch.source = source
                return batch
            if found.view(np.uint64).max() > self.limit:  # as UNREADABLE is, when unsigned
                self.refuse_unreadable(indices, found)
                refuse_large(found, self.limit, source)
            changed = int((found != expected).argmax())
            sizes = self._sizes[indices] = found.copy()
        raise SampleError(changed, "the file keeps changing while it is read", source)

    def read_ranges(self, run: "Run", ranges: Ranges, then: Task | None = None) -> Table:
        """Reads as much of each range as exists, and returns its file's size or UNREADABLE.

        `then` is called for each part of the ranges, while their bytes are fresh in the cache.
        """
        paths, found = self.paths, np.empty_like(ranges.files)
        files, starts, sizes, addresses = (np.ascontiguousarray(column) for column in ranges)
        names = paths.starts[files]

        def read(threads: int, a: int, b: int) -> None:
            own = names[a:b], starts[a:b], sizes[a:b], addresses[a:b]
            read_ranges(threads, self._folder, paths.names, own, found[a:b], False)
            if then:
                then(threads, a, b)

        share_bytes(run, read, ranges.sizes)
        return found

    def refuse_unreadable(self, indices: Table, found: Table) -> None:
        source = self.paths.namer(indices)
        refuse_samples(found == UNREADABLE, lambda k: self.why_unreadable(source(k)), source)

    def why_unreadable(self, path: str) -> str:
        try:
            descriptor = os.open(path, OPEN_FLAGS)
            try:
                os.pread(descriptor, 1, 0)
            finally:
                os.close(descriptor)
        except FileNotFoundError as error:
            return f"{error.strerror}{self._other_spelling(path)}"
        except OSError as error:
            return error.strerror or str(error)
        return "the file could not be read to its end"

    def _other_spelling(self, path: str) -> str:
        """macOS writes an accent as a character of its own, and takes both spellings as one."""
        for form in "NFC", "NFD":
            if (other := unicodedata.normalize(form, path)) != path and self.storage.exists(other):
                return (
                    f"; the name exists in Unicode's {form} spelling, so convert the list to that"
                )
        return ""

    def _read_whole(
        self, run: "Run", indices: Table, expected: Table, batch: Batch, found: Table
    ) -> None:
        folder, names, starts = self._folder, self.paths.names, self.paths.starts[indices]

        def read(threads: int, a: int, b: int) -> None:
            target = batch.span.address, batch.offsets[a:b], found[a:b]
            read_files(threads, folder, names, starts[a:b], expected[a:b], *target)

        _share(run, read, run.size, _FILES_PER_TASK)
