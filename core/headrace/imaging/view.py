"""A batch of images as the steps so far would make it. Steps amend tables and touch no pixel."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, TypeAlias

import numpy as np

from headrace.errors import SampleError
from headrace.graph.node import Operator, Spec
from headrace.imaging.layouts import with_layout
from headrace.kernels import geometry
from headrace.kernels.convert import convert
from headrace.kernels.resample import FILL, SCALE, SHIFT, TONE_FIELDS
from headrace.memory.batch import Batch, Table

if TYPE_CHECKING:
    from headrace.runtime.run import Run

# Where the height, the width and the channels stand in each layout.
AXES_OF = {"HWC": (0, 1, 2), "CHW": (1, 2, 0), "HW": (0, 1)}
# Types that the resampling kernels read and write; they compute in float32.
RESAMPLED_TYPES = tuple(map(np.dtype, ("uint8", "int8", "uint16", "int16", "float32")))
# Gives an uninitialised batch of the given shapes, type and layout.
Allocate: TypeAlias = Callable[[Table, Any, str], Batch]
_LAYOUTS = tuple(AXES_OF)
_ONE, _ZERO = np.ones((1, 1)), np.zeros((1, 1))


class Image(NamedTuple):
    """A `Spec` that is known to be an image's."""

    dtype: np.dtype[Any] | None
    layout: str | None
    height: int | None = None
    width: int | None = None
    channels: int | None = None

    @staticmethod
    def of(spec: Spec) -> "Image":
        dtype, shape, layout = with_layout(spec, _LAYOUTS)
        if not layout or shape is None:
            return Image(dtype, None)
        return Image(dtype, layout, *(shape[axis] for axis in AXES_OF[layout]))

    def spec(self) -> Spec:
        if self.layout is None:
            return Spec(self.dtype)
        extents = {"H": self.height, "W": self.width, "C": self.channels}
        return Spec(self.dtype, tuple(extents[axis] for axis in self.layout), self.layout)


class View:
    """`shapes` holds each source's (height, width, channels)."""

    def __init__(self, shapes: Table, dtype: np.dtype[Any], layout: str) -> None:
        if np.count_nonzero(shapes) < shapes.size:
            raise SampleError(shapes.min(axis=1).argmin(), "the image is empty")
        self.source_shapes, self.source = shapes, Image(dtype, layout)
        self.axes = geometry.Axis.table(2 * len(shapes))
        geometry.show_whole(self.axes, shapes)
        # The type and layout after the steps so far.
        self.image = self.source
        self.channels = shapes[:, 2].copy()
        # The type that the filter's result is rounded to, once there is one.
        self.filtered: np.dtype[Any] | None = None
        # False where the filter only blends rows.
        self.filters_across = True
        # For each sample, or once for all: a (scale, shift, fill) for each channel, or one for all.
        self.tones: np.ndarray[Any, Any] | None = None
        # Whether the output is more than a window of the source.
        self.redrawn = False
        # Whether any value is normalised or changes its type.
        self.changes_values = False

    def sizes(self) -> Table:
        """Each sample's height and width so far."""
        sizes: Table = self.axes["length"].astype(np.int64).reshape(-1, 2)
        return sizes

    def set_tones(self, scale: Any = _ONE, shift: Any = _ZERO) -> None:
        """Each is a row for every sample, or one for all; a row is for every channel, or one.

        They apply to the padding so far, as they would to a padded image.
        """
        width, before = int(self.channels.max()), self.tones
        rows = max(len(scale), len(shift), 1 if before is None else len(before))
        self.tones = np.zeros((rows, width, TONE_FIELDS))
        for field, values in (SCALE, scale), (SHIFT, shift):
            self.tones[:, : width if values.shape[1] == 1 else values.shape[1], field] = values
        if before is not None:
            # The kernels multiply and add float32s, and round once.
            fill, tones = before[..., FILL].astype(np.float32), self.tones.astype(np.float32)
            toned = (fill * tones[..., SCALE].astype(float) + tones[..., SHIFT]).astype(np.float32)
            self.tones[..., FILL] = convert(np, toned, np.dtype(self.image.dtype))
        self.redrawn = True

    def set_fill(self, name: str, values: Any) -> None:
        """The value of padding, after the tones. It has rows as they do, or is one row."""
        if self.tones is None:
            self.set_tones()
        assert self.tones is not None
        check_channels(name, values.shape[-1], self.channels)
        if values.ndim == 2 and len(values) > len(self.tones):
            self.tones = self.tones.repeat(len(values), axis=0)
        self.tones[..., FILL] = convert(np, values, np.dtype(self.image.dtype))

    def convert(self) -> None:
        """After a step that may have changed the type, and no more."""
        if self.image.dtype != (self.source.dtype if self.filtered is None else self.filtered):
            self.set_tones()
            self.changes_values = True


def check_channels(name: str, count: int, channels: Table) -> None:
    if count > 1 and np.count_nonzero(channels != count):
        sample = int((channels != count).argmax())
        raise SampleError(sample, f"{name} has {count} values for {channels[sample]} channel(s)")


@dataclass(frozen=True, eq=False)
class ImageStep(Operator):
    """An operator that is run by a `Render`, fused with its neighbours where they allow it."""

    per_sample: ClassVar[bool] = True

    # Only crops may come before a step that resamples.
    resamples: ClassVar[bool] = False
    only_crops: ClassVar[bool] = False
    # Whether it only paints over pixels, which it can do after their values have changed.
    only_fills: ClassVar[bool] = False

    @property
    def pads(self) -> bool:
        """Whether it may add padding. A view has one kind of that, and cannot resample it."""
        return False

    @property
    def changes_values(self) -> bool:
        return False

    @property
    def fits_view(self) -> bool:
        """False if its settings go beyond what a view can hold."""
        return True

    def describe(self, image: Image) -> Image:
        """The output for such an input. Refuses inputs that it cannot take."""
        return image

    def apply(self, run: "Run", view: View) -> None:
        raise NotImplementedError


@dataclass(frozen=True, eq=False)
class TensorStep(ImageStep):
    """A step that can also run by itself, on volumes, sequences and whatever else is no image."""

    # Whether an input without a layout is taken for an image, and gains its layout.
    names_axes: ClassVar[bool] = True

    def output(self, spec: Spec) -> Spec:
        """The output for any such input. Refuses inputs that it cannot take."""
        raise NotImplementedError

    def describe(self, image: Image) -> Image:
        return Image.of(self.output(image.spec()))

    def run_alone(self, run: "Run", source: Batch, allocate: Allocate) -> Batch:
        raise NotImplementedError
