"""Decodes the part of each image that a view needs: of a JPEG no more, of others the whole."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from headrace.errors import SampleError
from headrace.formats.images import decode_image, max_pixels
from headrace.formats.jpeg import not_ours, read_headers
from headrace.formats.png import decode_png
from headrace.imaging.gpu_jpeg import GpuDecoder
from headrace.imaging.source_windows import SourceWindows
from headrace.imaging.view import ImageStep, View
from headrace.kernels.jpeg.job import JpegJob, upright_shapes
from headrace.memory.batch import Batch
from headrace.runtime.run import Run
from headrace.runtime.workers import WORTH_THE_GIL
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
    pictures: dict[int, np.ndarray[Any, Any]] = {}
    unread = not_ours(jobs)
    while True:  # each further round gives Pillow the scans in which ours found damage
        run.node = run.stage.nodes[0]
        if unread:
            pictures |= _whole_pictures(run, files, unread, step)
            jobs["baseline"][unread] = jobs["progressive"][unread] = 0
        decoder = None
        if run.gpu:
            decoder = GpuDecoder(run, files.span) if np.count_nonzero(jobs["baseline"]) else None
            run.workers.turn.take()
        for sample in unread:
            shapes[sample] = pictures[sample].shape
        view = View(shapes, step.dtype, "HWC")
        apply_steps(run, view)
        windows = SourceWindows(run, view, files, jobs, pictures, step.output_type == BGR)
        unread = windows.draw_on_gpu(decoder) if run.gpu else windows.draw_on_cpu()
        if not unread:
            return windows.out


def whole_picture(file: memoryview, step: Decode) -> Any:
    if step.is_plain and (picture := decode_png(file, step.channels)) is not None:
        return picture[..., ::-1] if step.output_type == BGR else picture
    return decode_image(file.tobytes(), step.output_type, step.dtype, step.adjust_orientation)


def _whole_pictures(
    run: Run, files: Batch, samples: list[int], step: Decode
) -> dict[int, np.ndarray[Any, Any]]:
    pictures, errors = {}, {}

    def decode_some(start: int, stop: int) -> None:
        for sample in samples[start:stop]:
            try:
                pictures[sample] = whole_picture(files.sample(sample).data, step)
            except Exception as error:
                errors[sample] = str(error) or type(error).__name__

    nbytes = int(files.shapes[samples].sum())
    if nbytes < len(samples) * WORTH_THE_GIL:  # a small file may hold a large mask, so look at one
        run.workers.share(decode_some, [0, 1])
        samples = samples[1:]
        nbytes = len(samples) * sum(picture.nbytes for picture in pictures.values())
    run.workers.share_python(decode_some, len(samples), nbytes)
    if errors:
        raise SampleError.of(errors)
    return pictures
