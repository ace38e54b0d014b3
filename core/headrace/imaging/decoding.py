"""Decodes the part of each image that a view needs, or with Pillow the whole of it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from headrace.formats.images import decode_image, max_pixels
from headrace.formats.jpeg import not_ours, read_headers
from headrace.imaging.gpu_jpeg import GpuDecoder
from headrace.imaging.pictures import Pictures
from headrace.imaging.source_windows import SourceWindows
from headrace.imaging.view import ImageStep, View
from headrace.kernels.jpeg.job import JpegJob, upright_shapes
from headrace.memory.batch import Batch
from headrace.runtime.run import Run
from headrace.types import ANY_DATA, BGR, GRAY, DALIImageType, YCbCr


@dataclass(frozen=True, eq=False)
class Decode(ImageStep):
    only_crops: ClassVar[bool] = True

    output_type: DALIImageType
    dtype: np.dtype[Any]
    # None leaves orientation, and the conversion of deep greys, entirely to Pillow.
    adjust_orientation: bool | None

    @property
    def channels(self) -> int | None:
        return {GRAY: 1, ANY_DATA: None}.get(self.output_type, 3)

    @property
    def is_plain(self) -> bool:
        """Whether our own decoders can give it."""
        return self.dtype == np.uint8 and self.output_type != YCbCr

    def by_pillow(self, file: bytes) -> Any:
        return decode_image(file, self.output_type, self.dtype, self.adjust_orientation)

    def apply(self, run: Run, view: View) -> None:
        pass


def check_encoded(dtype: np.dtype[Any] | None, ndim: int | None) -> None:
    if (dtype is not None and dtype != np.uint8) or ndim not in (None, 1):
        raise ValueError(
            f"the input must be encoded files, which are uint8 with 1 dimension, not {dtype} with "
            f"{ndim}"
        )


def decode(run: Run, files: Batch, step: Decode, apply_steps: Callable[[Run, View], None]) -> Batch:
    check_encoded(files.dtype, files.shapes.shape[1])
    jobs, shapes = JpegJob.table(run.size), np.empty((run.size, 3), np.int64)
    if step.is_plain:
        read_headers(run.helpers, files.flat(), files.offsets, max_pixels(), jobs)
    upright_shapes(jobs, bool(step.adjust_orientation), step.channels or 0, shapes)
    pictures = Pictures(run, files, step.by_pillow, step.output_type == BGR)
    unread = not_ours(jobs)
    if unread and step.is_plain:
        unread = pictures.take_plain_png(unread, step.channels, shapes)
    on_gpu = run.gpu and np.count_nonzero(jobs["baseline"])
    decoder = GpuDecoder(run, files.span) if on_gpu else None
    while True:  # each further round gives Pillow the files in which ours found damage
        run.node = run.stage.nodes[0]
        if unread:
            pictures.decode_whole(unread, shapes)
            jobs["baseline"][unread] = jobs["progressive"][unread] = 0
        if run.gpu:
            run.workers.turn.take()
        view = View(shapes, step.dtype, "HWC")
        apply_steps(run, view)
        windows = SourceWindows(run, view, files, jobs, pictures)
        unread = windows.draw_on_gpu(decoder) if run.gpu else windows.draw_on_cpu()
        if not unread:
            return windows.out
