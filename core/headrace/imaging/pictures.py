"""The images of a batch that our JPEG decoders do not take: plain PNG, and those of Pillow."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from headrace.errors import SampleError
from headrace.imaging.host_png import decode_png_windows, png_headers
from headrace.kernels.packing import pack_pixels
from headrace.memory.batch import Batch, Table
from headrace.runtime.run import Run
from headrace.runtime.workers import is_worth_the_gil

Array: TypeAlias = np.ndarray[Any, Any]


class Pictures:
    """A plain PNG is decoded when its window is known. Pillow decodes the rest at once, whole."""

    def __init__(
        self, run: Run, files: Batch, by_pillow: Callable[[bytes], Array], blue_first: bool
    ) -> None:
        self._run, self._files, self._by_pillow = run, files, by_pillow
        self.blue_first = blue_first
        self._headers: Array | None = None
        self._whole: dict[int, Array] = {}

    def __bool__(self) -> bool:
        return self._headers is not None or bool(self._whole)

    def bytes_to_inflate(self, samples: Table) -> int:
        return 0 if self._headers is None else int(self._headers["row_bytes"][samples].sum())

    def take_plain_png(self, samples: list[int], channels: int | None, shapes: Table) -> list[int]:
        """Writes the shapes of those among `samples`, and returns the others."""
        headers = png_headers(self._files.flat(), self._files.offsets, channels)
        if not len(plain := headers["plain"].nonzero()[0]):
            return samples
        self._headers = headers
        for axis, field in enumerate(["height", "width", "channels"]):
            shapes[plain, axis] = headers[field][plain]
        others: list[int] = np.compress(headers["plain"][samples] == 0, samples).tolist()
        return others

    def decode_whole(self, samples: list[int], shapes: Table) -> None:
        """By Pillow. Writes their shapes."""
        files, workers, errors = self._files, self._run.workers, {}
        if self._headers is not None:
            self._headers["plain"][samples] = 0

        def decode_some(start: int, stop: int) -> None:
            for sample in samples[start:stop]:
                try:
                    self._whole[sample] = self._by_pillow(files.sample(sample).tobytes())
                    shapes[sample] = self._whole[sample].shape
                except Exception as error:
                    errors[sample] = str(error) or type(error).__name__

        nbytes = int(files.shapes[samples].sum())
        if not is_worth_the_gil(len(samples), nbytes):  # a small file may hold a large mask
            workers.share(decode_some, [0, 1])
            first, *samples = samples
            nbytes = 0 if errors else len(samples) * self._whole[first].nbytes
        workers.share_python(decode_some, len(samples), nbytes)
        if errors:
            raise SampleError.of(errors)

    def fill(self, samples: Table, windows: Table) -> Table:
        """Writes the windows of those that are here. Returns which are damaged."""
        for place, sample in enumerate(samples.tolist() if self._whole else ()):
            if sample in self._whole:
                _copy_window(self._whole[sample], *windows[place].tolist())
        if self._headers is None or not len(own := self._headers["plain"][samples].nonzero()[0]):
            return samples[:0]
        samples, files = samples[own], self._files.flat()
        damaged = decode_png_windows(self._headers[samples], files, windows[own], self.blue_first)
        return samples[damaged]


def _copy_window(picture: Array, top: int, left: int, rows: int, columns: int, target: int) -> None:
    window = picture[top : top + rows, left : left + columns]
    if window.itemsize > 1:
        window = np.ascontiguousarray(window).view(np.uint8)
    pack_pixels(window.ctypes.data, window.strides, window.shape, target)
