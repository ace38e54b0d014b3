"""Operators that pick, flip and normalise pixels without resampling them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from headrace import types
from headrace.errors import SampleError
from headrace.fn._call import Call, one_of, whole_number
from headrace.fn._geometry.steps import (
    CONVERTED_TYPES,
    Fill,
    add_step,
    converted_type,
    optional_type,
    whole_axes,
)
from headrace.graph.arguments import Argument, Number, Numbers, joined_constants, joined_values
from headrace.graph.node import DataNode, Spec
from headrace.imaging.drawing import draw_window
from headrace.imaging.layouts import (
    FRAMES_FIRST,
    PLANAR,
    VOLUMES_FIRST,
    spatial_axes,
    spec_of,
    with_layout,
)
from headrace.imaging.view import AXES_OF, Allocate, TensorStep, View, check_channels
from headrace.imaging.windows import Window
from headrace.kernels import geometry
from headrace.memory.batch import Batch
from headrace.runtime.run import Run

_POLICIES = {
    "error": geometry.REFUSE,
    "pad": geometry.PAD,
    "constant": geometry.PAD,
    "trim_to_shape": geometry.TRIM,
}
_DOWN, _ACROSS = 0, 1
_CROPPED_LAYOUTS = (*VOLUMES_FIRST, *PLANAR)


class RandomWindow:
    def __init__(self, area: Any, aspect_ratio: Any, attempts: int, centred: bool = False) -> None:
        self._centred = centred
        self._area = Argument.fixed("random_area", area, 2, 0, 1)
        self._ratio = Argument.fixed("random_aspect_ratio", aspect_ratio, 2, 1e-6, 1e6)
        self._draws = 2 + 2 * whole_number("num_attempts", attempts, 1)
        for name, (low, high) in ("random_area", self._area), ("random_aspect_ratio", self._ratio):
            if low > high or high == 0:
                raise ValueError(
                    f"{name} must be [low, high] with high above 0, not [{low}, {high}]"
                )

    def apply(self, run: Run, axes: Any) -> None:
        draws = run.random(np.arange(run.size + 1) * self._draws).reshape(run.size, -1)
        geometry.crop_at_random(axes, draws, self._area, self._ratio, self._centred)


@dataclass(frozen=True, eq=False)
class CropWindow(TensorStep):
    """The window of `crop`, for the steps that have one. Its arguments end with the width."""

    crop: tuple[Argument, ...]
    position: tuple[Argument, ...]
    policy: int
    truncate: bool

    def cropped(self, spec: Spec, axes: list[int]) -> Spec:
        assert spec.shape is not None
        if not self.crop:
            return spec
        size, shape = joined_constants(self.crop), list(spec.shape)
        axes = axes if size is None else axes[-len(size) :]
        extents = [shape[axis] for axis in axes]
        for place, axis in enumerate(axes, -len(axes)):
            have, want = shape[axis], None if size is None else int(size[place])
            if self.policy == geometry.REFUSE and have is not None and (want or 0) > have:
                raise ValueError(_does_not_fit(size, extents))
            shape[axis] = have if want == 0 else None if self.policy == geometry.TRIM else want
        return spec._replace(shape=tuple(shape))

    def cut(self, run: Run, axes: Any) -> None:
        if not self.crop:
            return
        sizes = joined_values(self.crop, run)
        if not 2 <= sizes.shape[1] <= 3:
            raise ValueError(f"crop needs 2 or 3 values, not {sizes.shape[1]}")
        # In float32, as DALI has them, so that anchors at a half round the same way.
        positions = joined_values(self.position[-sizes.shape[1] :], run).astype(np.float32)
        refused = geometry.crop(axes, sizes, positions, self.policy, self.truncate)
        if refused >= 0:
            extents = axes["length"].reshape(run.size, -1)[refused]
            raise SampleError(refused, _does_not_fit(sizes[refused], extents))


def _does_not_fit(size: Any, image: Any) -> str:
    count = min(len(size), len(image))
    size = " x ".join(str(int(extent)) for extent in size[-count:])
    return (
        f"a crop of {size} does not fit an image of {' x '.join(map(str, image[-count:]))}; "
        'resize first, or set out_of_bounds_policy to "pad" or "trim_to_shape"'
    )


def _cropped_axes(layout: str) -> list[int]:
    """Frames stand in for depth where there is none."""
    return spatial_axes(layout if "D" in layout else layout.replace("F", "D"))


@dataclass(frozen=True, eq=False)
class Crop(CropWindow):
    only_crops: ClassVar[bool] = True

    fill: Fill
    dtype: np.dtype[Any] | None

    @property
    def pads(self) -> bool:
        return self.policy == geometry.PAD

    @property
    def changes_values(self) -> bool:
        return self.dtype is not None

    def output(self, spec: Spec) -> Spec:
        spec = with_layout(spec, _CROPPED_LAYOUTS)
        spec = self.cropped(spec, _cropped_axes(spec.layout)) if spec.layout else spec
        return spec._replace(dtype=converted_type(spec.dtype, self.dtype))

    def apply(self, run: Run, view: View) -> None:
        self.cut(run, view.axes)
        if self.dtype is not None:
            view.convert()
        if self.pads:
            view.set_fill(self.fill.name, self.fill.rows(run, view.image.dtype))

    def run_alone(self, run: Run, source: Batch, allocate: Allocate) -> Batch:
        dtype = self.output(spec_of(source)).dtype
        fill = self.fill.rows(run, dtype) if self.pads else None
        return draw_window(run, self.window(run, source), allocate, dtype, fill)

    def window(self, run: Run, source: Batch, mirror: Argument | None = None) -> Window:
        window = Window(source, with_layout(spec_of(source), _CROPPED_LAYOUTS).layout)
        spatial = _cropped_axes(window.layout)
        axes = whole_axes(source.shapes[:, spatial])
        self.cut(run, axes)
        if mirror:
            geometry.flip(axes, len(spatial) - 1, mirror.values(run))
        window.show(axes, spatial)
        return window


@dataclass(frozen=True, eq=False)
class _CropMirrorNormalize(Crop):
    mirror: Argument
    mean: Argument
    std: Argument
    scale: float
    shift: float
    layout: str
    pad_channels: bool

    @property
    def pads(self) -> bool:
        return self.policy == geometry.PAD or self.pad_channels

    @property
    def fits_view(self) -> bool:
        return not self.layout or self.layout in AXES_OF

    def output(self, spec: Spec) -> Spec:
        if spec.layout is None or (spec.layout == "" and spec.shape is None):
            spec = Spec(spec.dtype, None, self.layout if self.layout in _CROPPED_LAYOUTS else None)
        dtype, shape, given = super().output(spec)
        if not given or shape is None:
            return Spec(dtype)
        layout, extents = self.layout or given, dict(zip(given, shape, strict=True))
        if sorted(layout) != sorted(given):
            raise ValueError(f"output_layout={layout!r} does not fit {given} input")
        channels = extents.get("C")
        for argument in self.mean, self.std:
            count = 1 if argument.constant is None else len(argument.constant)
            if channels and count not in (1, channels):
                raise ValueError(f"{argument.name} has {count} values for {channels} channel(s)")
        if channels and self.pad_channels:
            extents["C"] = _power_of_two(channels)
        return Spec(dtype, tuple(extents[name] for name in layout), layout)

    def apply(self, run: Run, view: View) -> None:
        tones = self._tones(run, view.channels)
        if self.pad_channels:
            view.channels = _power_of_two(view.channels)
        self.cut(run, view.axes)
        geometry.flip(view.axes, _ACROSS, self.mirror.values(run))
        view.set_tones(*tones)
        if self._fills:
            view.set_fill(self.fill.name, self.fill.rows(run, self.dtype))
        view.changes_values = True

    def run_alone(self, run: Run, source: Batch, allocate: Allocate) -> Batch:
        layout = self.output(spec_of(source)).layout or ""
        window = self.window(run, source, self.mirror)
        channel, channels = window.layout.find("C"), np.ones(run.size, np.int64)
        if channel >= 0:
            shapes, channels = window.shapes, source.shapes[:, channel]
            if self.pad_channels:
                shapes[:, channel] = _power_of_two(np.maximum(channels, 1))
                window.cut(0, shapes)
        fill = self.fill.rows(run, self.dtype) if self._fills else np.zeros((1, 1))
        tones = self._tones(run, channels)
        return draw_window(
            run, window, allocate, self.dtype, fill if self.pads else None, layout, tones
        )

    @property
    def _fills(self) -> bool:
        """As in DALI, one fill value is for the added channels only if the crop pads too."""
        several = self.fill.constant is None or len(self.fill.constant) > 1
        return self.policy == geometry.PAD or (self.pad_channels and several)

    def _tones(self, run: Run, channels: Any) -> tuple[Any, Any]:
        mean, std = (
            argument.values(run) if argument.constant is None else argument.constant[None]
            for argument in (self.mean, self.std)
        )
        check_channels("mean", mean.shape[1], channels)
        check_channels("std", std.shape[1], channels)
        if np.count_nonzero(std) < std.size:
            raise SampleError(int(std.all(axis=1).argmin()), "std must not be 0")
        return self.scale / std, self.shift - self.scale * mean / std


def _power_of_two(channels: Any) -> Any:
    rounded = 2 ** np.ceil(np.log2(channels)).astype(np.int64)
    return int(rounded) if isinstance(channels, int) else rounded


@dataclass(frozen=True, eq=False)
class _Flip(TensorStep):
    depthwise: Argument
    vertical: Argument
    horizontal: Argument

    def output(self, spec: Spec) -> Spec:
        return with_layout(spec, (*FRAMES_FIRST, *PLANAR))

    def apply(self, run: Run, view: View) -> None:
        geometry.flip(view.axes, _DOWN, self.vertical.values(run))
        geometry.flip(view.axes, _ACROSS, self.horizontal.values(run))
        view.redrawn = True

    def run_alone(self, run: Run, source: Batch, allocate: Allocate) -> Batch:
        window = Window(source, self.output(spec_of(source)).layout)
        spatial = spatial_axes(window.layout)
        axes = whole_axes(source.shapes[:, spatial])
        for along, wanted in enumerate(
            [self.depthwise, self.vertical, self.horizontal][-len(spatial) :]
        ):
            geometry.flip(axes, along, wanted.values(run))
        window.show(axes, spatial)
        return window.draw(run, allocate)


def window_settings(
    crop: Any,
    extents: tuple[Any, Any, Any],
    position: tuple[Any, Any, Any],
    policy: int,
    rounding: str,
) -> tuple[tuple[Argument, ...], tuple[Argument, ...], int, bool]:
    """The fields of a `CropWindow`. `extents` and `position` are in the order z, y, x."""
    size = tuple(
        Argument(f"crop_{name}", value, 1, 0, geometry.MAX_EXTENT)
        for name, value in zip("dhw", extents, strict=True)
        if value is not None
    )
    if crop is not None:
        if size:
            raise ValueError("give crop, or crop_h and crop_w, not both")
        size = (Argument("crop", crop, None, 0, geometry.MAX_EXTENT),)
        if size[0].constant is not None and len(size[0].constant) not in (2, 3):
            raise ValueError(f"crop needs 2 values, or 3 for volumes, not {len(size[0].constant)}")
    elif size and any(value is None for value in extents[1:]):
        raise ValueError("give crop_h and crop_w together")
    positions = (
        Argument(f"crop_pos_{name}", value, 1, 0, 1)
        for name, value in zip("zyx", position, strict=True)
    )
    truncate = one_of("rounding", rounding, ("round", "truncate")) == "truncate"
    return size, tuple(positions), policy, truncate


def _policy(name: str) -> int:
    return _POLICIES[one_of("out_of_bounds_policy", name, _POLICIES)]


def crop(
    images: DataNode,
    /,
    *,
    crop: Numbers | None = None,
    crop_d: Number | None = None,
    crop_h: Number | None = None,
    crop_w: Number | None = None,
    crop_pos_x: Number = 0.5,
    crop_pos_y: Number = 0.5,
    crop_pos_z: Number = 0.5,
    rounding: str = "round",
    out_of_bounds_policy: str = "error",
    fill_values: float | Sequence[float] = 0.0,
    dtype: types.DALIDataType | None = None,
    **options: Any,
) -> DataNode:
    """Cuts a window of `crop=(height, width)`, or `crop_h` by `crop_w`; 0 keeps a whole axis.

    A volume's window may have a depth too, as the first of three values or as `crop_d`; in a
    sequence of images that counts frames. The window starts at position * (image - window), rounded
    or truncated as `rounding` says. One that does not fit is an error, unless
    `out_of_bounds_policy` is "pad" (with `fill_values`) or "trim_to_shape".
    """
    with Call("crop", options) as call:
        extents, position = (crop_d, crop_h, crop_w), (crop_pos_z, crop_pos_y, crop_pos_x)
        window = window_settings(crop, extents, position, _policy(out_of_bounds_policy), rounding)
        step = Crop(*window, Fill("fill_values", fill_values), optional_type(dtype))
        return add_step(call, step, images)


def crop_mirror_normalize(
    images: DataNode,
    /,
    *,
    crop: Numbers | None = None,
    crop_d: Number | None = None,
    crop_h: Number | None = None,
    crop_w: Number | None = None,
    crop_pos_x: Number = 0.5,
    crop_pos_y: Number = 0.5,
    crop_pos_z: Number = 0.5,
    rounding: str = "round",
    out_of_bounds_policy: str = "error",
    fill_values: float | Sequence[float] = 0.0,
    mirror: Number = 0,
    mean: Numbers = 0.0,
    std: Numbers = 1.0,
    scale: float = 1.0,
    shift: float = 0.0,
    dtype: types.DALIDataType = types.FLOAT,
    output_layout: str = "CHW",
    pad_output: bool = False,
    **options: Any,
) -> DataNode:
    """Crops as `crop` does, mirrors where `mirror` is not 0, and normalises.

    The result is scale * (x - mean) / std + shift, with no division by 255. Fill values are not
    normalised. `pad_output` adds channels up to a power of two. `output_layout` is the input's axes
    in any order, such as "CFHW" for frames, or "" to keep theirs.
    """
    with Call("crop_mirror_normalize", options) as call:
        if not isinstance(output_layout, str) or not any(
            sorted(output_layout) == sorted(layout) for layout in ("", *_CROPPED_LAYOUTS)
        ):
            raise ValueError(f'output_layout must be like "CHW" or "HWC", not {output_layout!r}')
        extents, position = (crop_d, crop_h, crop_w), (crop_pos_z, crop_pos_y, crop_pos_x)
        step = _CropMirrorNormalize(
            *window_settings(crop, extents, position, _policy(out_of_bounds_policy), rounding),
            Fill("fill_values", fill_values),
            types.to_numpy_type(one_of("dtype", types.to_dali_type(dtype), CONVERTED_TYPES)),
            Argument("mirror", mirror),
            Argument("mean", mean, None),
            Argument("std", std, None),
            Argument.fixed("scale", scale)[0],
            Argument.fixed("shift", shift)[0],
            output_layout,
            bool(pad_output),
        )
        if step.std.constant is not None and not step.std.constant.all():
            raise ValueError("std must not be 0")
        return add_step(call, step, images)


def flip(
    images: DataNode,
    /,
    *,
    horizontal: Number = 1,
    vertical: Number = 0,
    depthwise: Number = 0,
    **options: Any,
) -> DataNode:
    """Flips along each axis whose argument is not 0. `horizontal` is on unless it is turned off.

    It takes images, volumes, and sequences of either.
    """
    with Call("flip", options) as call:
        step = _Flip(
            Argument("depthwise", depthwise),
            Argument("vertical", vertical),
            Argument("horizontal", horizontal),
        )
        return add_step(call, step, images)
