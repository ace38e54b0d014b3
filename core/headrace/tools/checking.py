"""Decodes every image of a data set, to find those that would fail or be slow."""

import io
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from PIL import Image
from tqdm import tqdm

from headrace import catalog, types
from headrace.errors import printable
from headrace.fn._call import whole_number
from headrace.fn.readers._reader import strings
from headrace.formats.folders import DEFAULT_FILTERS, find_unlabelled
from headrace.formats.images import max_pixels
from headrace.formats.jpeg import read_headers
from headrace.imaging.decoding import Decode
from headrace.imaging.host_jpeg import decode_baseline, decode_progressive
from headrace.imaging.host_png import decode_png
from headrace.imaging.view import View
from headrace.kernels.geometry import plan_reads
from headrace.kernels.jpeg.job import JpegJob, place_windows, upright_shapes
from headrace.memory.scratchpad import Scratchpad
from headrace.runtime import hardware
from headrace.storage.access import Access
from headrace.storage.paths import PathLike, Paths, absolute
from headrace.storage.threads import concurrently

_BYTES = np.dtype(np.uint8)
_PROGRESSIVE = "progressive JPEG"
_DAMAGED = "damaged JPEG"


class _Bar(tqdm):  # type: ignore[misc]
    monitor_interval = 0  # or a thread would outlive it


class BadFile(NamedTuple):
    path: str
    cause: str


@dataclass(frozen=True, repr=False)
class CheckReport:
    files: int
    # Those that a pipeline fails on.
    bad: tuple[BadFile, ...]
    # JPEGs that Pillow decodes in spite of faults in their data, which may show in the picture.
    damaged: tuple[str, ...]
    # How many files of each kind take the slow path, on the CPU.
    slow: Mapping[str, int]
    # Why `fn.readers.file` refuses the folder as a whole, if it does.
    refusal: str

    @property
    def ok(self) -> bool:
        return not (self.bad or self.refusal)

    @property
    def slow_share(self) -> float:
        """Of all the files."""
        return sum(self.slow.values()) / self.files

    def __repr__(self) -> str:
        kinds = ", ".join(f"{count:,} {kind}" for kind, count in Counter(self.slow).most_common())
        lines = [
            *(f"damaged, but decodes: {path}" for path in self.damaged),
            *(f"bad: {path}: {cause}" for path, cause in self.bad),
            *([f"refused: {self.refusal}"] if self.refusal else []),
            f"{self.files:,} file(s), {len(self.bad):,} bad",
            f"slow path: {sum(self.slow.values()):,} ({self.slow_share:.1%})"
            + (kinds and f": {kinds}"),
        ]
        return "\n".join(map(printable, lines))


def check(
    source: PathLike,
    *,
    file_filters: str | Sequence[str] = DEFAULT_FILTERS,
    num_threads: int | None = None,
    storage_options: Mapping[str, Any] | None = None,
    progress: bool = True,
) -> CheckReport:
    """Decodes all of each file that `fn.readers.file` finds in a folder, or in a file list."""
    access, root = Access(storage_options), absolute(source)
    threads = hardware.default_threads() if num_threads is None else num_threads
    whole_number("num_threads", threads, 1)
    paths, refusal = _listed(access, root, strings("file_filters", file_filters), storage_options)
    if num_threads is None:
        threads = max(threads, access.storage(paths[0]).width)

    def examine(path: str) -> tuple[str, str | Exception]:
        try:
            return path, _slow_kind(_contents(access, path))
        except Exception as error:  # Pillow raises all kinds
            return path, error

    bad, damaged, slow = [], [], Counter[str]()
    results = concurrently(examine, map(paths.__getitem__, range(len(paths))), threads)
    with _Bar(
        results, "Checking", len(paths), leave=False, unit="file", disable=not progress
    ) as bar:
        for path, found in bar:
            if isinstance(found, Exception):
                cause = getattr(found, "strerror", None) or str(found) or type(found).__name__
                bad.append(BadFile(path, cause))
                bar.set_postfix(bad=len(bad), refresh=False)
            elif found:
                slow[found] += 1
                damaged += [path] * (found == _DAMAGED)
    return CheckReport(len(paths), tuple(bad), tuple(damaged), dict(slow), refusal)


def _listed(
    access: Access, root: str, filters: list[str], options: Mapping[str, Any] | None
) -> tuple[Paths, str]:
    storage = access.storage(root)
    if storage.exists(root) and not storage.is_folder(root):
        return catalog.files(file_list=root, storage_options=options).paths, ""
    try:
        return catalog.files(root, file_filters=filters, storage_options=options).paths, ""
    except ValueError as error:  # the files can be checked even if they cannot be labelled
        return find_unlabelled(storage, root, filters), str(error)


def _contents(access: Access, path: str) -> bytes:
    storage = access.storage(path)
    size = storage.stamp(path).size  # this refuses a pipe, which would never open
    if size > access.limit:
        raise ValueError(f"it has {size:,} bytes, more than max_record_bytes={access.limit:,}")
    with storage.open(path) as stream:
        return stream.read()


def _slow_kind(encoded: bytes) -> str:
    """Decodes the file as `fn.decoders.image` does. Says why a GPU could not, or "" if it could."""
    file, jobs = np.frombuffer(bytearray(encoded), np.uint8), JpegJob.table(1)
    read_headers(1, file, np.array([0, len(file)]), max_pixels(), jobs)
    baseline, progressive = jobs["baseline"][0], jobs["progressive"][0]
    if (baseline or progressive) and _scans_are_sound(file, jobs):
        return "" if baseline else _PROGRESSIVE
    if decode_png(encoded, 3) is None:
        Decode(types.RGB, _BYTES, True).by_pillow(encoded)
    if baseline:
        return _DAMAGED
    if encoded.startswith(b"\x89PNG"):
        return "PNG"
    with Image.open(io.BytesIO(encoded)) as image:
        if image.format not in ("JPEG", "MPO"):
            return str(image.format)
        if image.mode == "CMYK":
            return "CMYK JPEG"
        return _PROGRESSIVE if image.info.get("progressive") else "unusual JPEG"


def _scans_are_sound(file: np.ndarray[Any, Any], jobs: np.ndarray[Any, Any]) -> bool:
    shapes, damaged = np.empty((1, 3), np.int64), np.zeros(1, np.uint8)
    upright_shapes(jobs, True, 3, shapes)
    axes, ends = View(shapes, _BYTES, "HWC").axes, np.array([0, shapes.prod()])
    plan_reads(axes, shapes, np.empty((1, 2), np.int64))
    sizes = place_windows(jobs, axes, ends, np.arange(2), False)
    with Scratchpad() as scratch:
        out = scratch.empty(int(ends[1]), np.uint8)
        decode_baseline(jobs, file, sizes, scratch, out, np.empty(0, np.uint8), damaged)
        decode_progressive(jobs, file, scratch, out, damaged)
    return not damaged[0]
