"""Remembers where a decoder can enter each JPEG, so that later epochs start there.

The GPU's decoder takes these as guesses and checks every one, and the CPU's checks a checksum. So a
file that has changed, or a row that two ranks write at once, costs time and never a wrong pixel.
"""

import contextlib
import os
import tempfile
import threading
import weakref
from pathlib import Path
from typing import Any

import numpy as np

from headrace.kernels.jpeg.entry_rows import ROW_BYTES, read_rows, write_rows
from headrace.memory.batch import Table
from headrace.runtime.run import Run

# Enough for 2 million files. Memory is taken only as rows are written.
_DEFAULT_MEGABYTES = 2048
_ATTEMPTS = 3


class EntryPoints:
    """A row for each sample of one data set, in memory that all of a user's processes share."""

    def __init__(self, digest: str) -> None:
        megabytes = int(os.environ.get("HEADRACE_ENTRY_POINTS_MB") or _DEFAULT_MEGABYTES)
        self._rows = (megabytes << 20) // ROW_BYTES
        name = f"headrace-{os.getuid()}-{digest}"
        signpost = Path(tempfile.gettempdir(), name)
        self._descriptor = _join_or_create(name, signpost)
        weakref.finalize(self, _leave, self._descriptor, signpost)

    def recall(self, indices: Table, rows: Any, threads: int = 1) -> None:
        read_rows(threads, self._descriptor, self._rows, indices, rows)

    def remember(self, indices: Table, rows: Any, learnt: Any) -> None:
        write_rows(self._descriptor, self._rows, indices, rows, learnt)


def _own_path(descriptor: int) -> Path:
    return Path(f"/proc/{os.getpid()}/fd/{descriptor}")


def _join_or_create(name: str, signpost: Path) -> int:
    """Anonymous memory ends with its last user, however that ends. A link tells others of it."""
    own = os.memfd_create(name)
    for _ in range(_ATTEMPTS):
        with contextlib.suppress(OSError):
            signpost.symlink_to(_own_path(own))
            break
        with contextlib.suppress(OSError):
            target = signpost.readlink()
            if target.parts[1] == "proc" and target.readlink() == _own_path(own).readlink():
                shared = os.open(target, os.O_RDWR)
                # Checked again, since the other process may have reused the number meanwhile.
                if _own_path(shared).readlink() == _own_path(own).readlink():
                    os.dup2(shared, own, inheritable=False)
                os.close(shared)
                break
        with contextlib.suppress(OSError):
            signpost.unlink()  # its process is gone
    return own


def _leave(descriptor: int, signpost: Path) -> None:
    with contextlib.suppress(OSError):
        if signpost.readlink() == _own_path(descriptor):
            signpost.unlink()
    os.close(descriptor)


_opening = threading.Lock()
os.register_at_fork(after_in_child=_opening._at_fork_reinit)  # type: ignore[attr-defined]
_of_dataset: weakref.WeakKeyDictionary[Any, dict[str, EntryPoints]] = weakref.WeakKeyDictionary()


def entry_points_for(run: Run) -> tuple[EntryPoints | None, Table]:
    """Those of the files that the stage decodes, if a reader gave them, and each file's row.

    They last as long as the reader's data set.
    """
    files = run.stage.inputs[0]
    if files.node not in run.samples_read:
        return None, np.empty(0, np.int64)
    dataset, indices = run.samples_read[files.node]
    name = f"{dataset.digest}-{files.index}-{'gpu' if run.gpu else 'cpu'}"
    stores = _of_dataset.setdefault(dataset, {})
    if name not in stores:
        with _opening:
            if name not in stores:
                stores[name] = EntryPoints(name)
    return stores[name], indices
