"""Reads the shape of an encoded image from its header."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from headrace import types
from headrace.errors import SampleError
from headrace.fn._call import Call, one_of
from headrace.formats.image_shapes import image_shape
from headrace.formats.images import max_pixels
from headrace.formats.jpeg import not_ours, read_headers
from headrace.graph.node import DataNode, Operator, Spec
from headrace.imaging.decoding import Decode, check_encoded
from headrace.kernels.jpeg.job import JpegJob, upright_shapes
from headrace.memory.batch import Batch
from headrace.runtime.run import Run

_TYPES = (types.INT32, types.UINT32, types.INT64, types.UINT64, types.FLOAT, types.FLOAT64)


@dataclass(frozen=True, eq=False)
class _PeekShape(Operator):
    per_sample: ClassVar[bool] = True

    decode: Decode
    dtype: np.dtype[Any]

    def run(self, run: Run, *inputs: Batch) -> Batch:
        (files,), upright = inputs, bool(self.decode.adjust_orientation)
        check_encoded(files.dtype, files.shapes.shape[1])
        jobs, shapes = JpegJob.table(run.size), np.empty((run.size, 3), np.int64)
        read_headers(run.helpers, files.flat(), files.offsets, max_pixels(), jobs)
        upright_shapes(jobs, upright, self.decode.channels or 0, shapes)
        for sample in not_ours(jobs):
            encoded = files.sample(sample).tobytes()
            try:
                shapes[sample] = image_shape(encoded, self.decode.output_type, upright)
            except Exception as error:
                raise SampleError(sample, str(error) or type(error).__name__) from error
        return run.from_host(shapes.astype(self.dtype))


def peek_image_shape(
    encoded: DataNode,
    /,
    *,
    image_type: types.DALIImageType = types.RGB,
    adjust_orientation: bool = True,
    dtype: types.DALIDataType = types.INT64,
    **options: Any,
) -> DataNode:
    """The (height, width, channels) that `decoders.image` would give, without decoding.

    `image_type` is the decoder's `output_type`. It runs on the CPU.
    """
    with Call("peek_image_shape", options) as call:
        source = call.data(encoded)
        if source.device != "cpu" or call.device not in (None, "cpu"):
            raise ValueError("it runs on the CPU, on files that are there")
        dimensions = None if source.spec.shape is None else len(source.spec.shape)
        check_encoded(source.spec.dtype, dimensions)
        kind = types.DALIImageType(one_of("image_type", image_type, list(types.DALIImageType)))
        operator = _PeekShape(
            Decode(kind, np.dtype(np.uint8), bool(adjust_orientation)),
            types.to_numpy_type(one_of("dtype", types.to_dali_type(dtype), _TYPES)),
        )
        return call.add(operator, [source], [Spec(operator.dtype, (3,), "")])[0]
