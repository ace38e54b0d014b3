"""Keeps blocks of remote files in a local folder of bounded size, which processes may share."""

import contextlib
import hashlib
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from headrace.kernels.files import read_ranges
from headrace.memory.batch import Table
from headrace.storage.disk import locked, write_whole
from headrace.storage.local import Stamp
from headrace.storage.paths import Paths

# Evicting scans the whole cache, so it frees this much more than it must.
_SLACK = 0.05
# What a file system spends on even the smallest file.
_PAGE = 4096


class Block(NamedTuple):
    """A stretch of one version of a remote file."""

    url: str
    stamp: Stamp
    start: int
    size: int


def _name_of(block: Block) -> str:
    key = f"{block.url} {block.stamp.size} {block.stamp.version} {block.start} {block.size}"
    name = hashlib.sha256(os.fsencode(key)).hexdigest()[:32]
    return f"data/{name[:2]}/{name}"


def _cost(size: int) -> int:
    return size + -size % _PAGE


class BlockCache:
    """The blocks that were used longest ago go first. Nothing else in the folder is touched."""

    def __init__(self, folder: Path, limit: int) -> None:
        self._folder, self._limit = folder / "blocks-v1", limit
        # This much can stay without any of it being evicted.
        self.room = int(limit * (1 - 2 * _SLACK))

    def read(self, blocks: list[Block], starts: Table, sizes: Table, addresses: Table) -> Any:
        """Reads a range of each block, and tells which of them were here."""
        distinct = {block: number for number, block in enumerate(dict.fromkeys(blocks))}
        paths = Paths(map(_name_of, distinct), str(self._folder))
        names = paths.starts[[distinct[block] for block in blocks]]
        folder, found = np.frombuffer(bytearray(paths.folder), np.uint8), np.empty_like(names)
        ranges = tuple(np.ascontiguousarray(column) for column in (names, starts, sizes, addresses))
        read_ranges(1, folder, paths.names, ranges, found, True)
        return found == [block.size for block in blocks]  # a power cut can leave less

    def fill(self, block: Block, fetch: Callable[[], bytes]) -> bytes:
        """Of all who want a block at once, one fetches it."""
        path = self._folder / _name_of(block)
        with locked(self._folder / "locks" / path.name[:3]):
            with contextlib.suppress(FileNotFoundError):
                if len(content := path.read_bytes()) == block.size:
                    return content
            content = fetch()
            self._store(path, content)
        return content

    def _store(self, path: Path, content: bytes) -> None:
        ledger, cost = self._folder / "used", _cost(len(content))
        if cost > self.room:
            return
        with locked(self._folder / "locks" / "used"):
            noted = ledger.read_bytes() if ledger.exists() else b""
            used = int(noted) if noted.isdigit() else self._limit
            if used + cost > self._limit:
                used = self._evict(int(self._limit * (1 - _SLACK)) - cost)
            ledger.write_text(str(used + cost))  # first, so that a crash can only count too much
            write_whole(path, content)

    def _evict(self, target: int) -> int:
        """Returns the bytes that stay."""
        found = ((str(path), path.stat()) for path in self._folder.glob("data/*/*"))
        blocks = sorted((status.st_mtime_ns, _cost(status.st_size), path) for path, status in found)
        used = sum(cost for _, cost, _ in blocks)
        for _, cost, path in blocks:
            if used <= target:
                break
            os.unlink(path)
            used -= cost
        return used
