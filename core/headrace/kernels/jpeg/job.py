"""Which part of a JPEG to decode, and where its pixels go."""

from headrace.formats.jpeg import BLOCK_SIZE, JpegHeader
from headrace.kernels.geometry import Axis
from headrace.kernels.language import (
    Array,
    Offset,
    cpu_function,
    divide_up,
    portable,
    table_kernel,
)

# Spare bytes after an unstuffed scan: more than one block and the reader's look-ahead can use.
SCAN_PADDING = 512
# A thread block of the GPU's pixel kernels takes up to so many of an image's blocks.
SHARE_BLOCKS = 256
# EXIF orientations, as sets of bits.
_TRANSPOSED = 1 << 5 | 1 << 6 | 1 << 7 | 1 << 8
_REVERSES_STORED_X = 1 << 2 | 1 << 3 | 1 << 7 | 1 << 8
_REVERSES_STORED_Y = 1 << 3 | 1 << 4 | 1 << 6 | 1 << 7


class JpegJob(JpegHeader):
    # The window, in pixels of the image as stored.
    left: int
    top: int
    columns: int
    rows: int
    # The MCUs that the window and its smoothed chroma need.
    mcu_left: int
    mcu_top: int
    mcu_columns: int
    mcu_rows: int
    # The window's pixel (x, y) goes to out_at + x * out_step_x + y * out_step_y.
    out_at: Offset
    out_step_x: int
    out_step_y: int
    out_channels: int
    blue_first: int
    # Working memory, in elements from the start of the job's group.
    words_at: Offset
    segment_ends_at: Offset
    coefficients_at: Offset
    # The shares of this job and of those before it in its group.
    shares_end: int
    # The job, counted within the group, that is to be decoded in this one's turn.
    turn: int


@portable
def window_blocks(job: JpegJob) -> int:
    return job.mcu_columns * job.mcu_rows * job.blocks_per_mcu


@portable
def shares_of(job: JpegJob) -> int:
    return divide_up(window_blocks(job), SHARE_BLOCKS)


@portable
def mcus_to_check(job: JpegJob, ends_with_eoi: bool) -> int:
    """Damage below the window does not count, but a file cut short is found whatever the window."""
    return (job.mcu_top + job.mcu_rows if ends_with_eoi else job.mcus_down) * job.mcus_across


@table_kernel
def upright_shapes(jobs: Array, adjust_orientation: bool, channels: int, shapes: Array) -> None:
    """Writes each picture's (height, width, channels); `channels=0` takes the file's own."""
    for sample in range(len(jobs)):
        job: JpegJob = jobs[sample]
        if not adjust_orientation:
            job.orientation = 1
        turned = _TRANSPOSED >> job.orientation & 1
        job.out_channels = channels if channels else job.components
        shapes[sample, 0] = job.width if turned else job.height
        shapes[sample, 1] = job.height if turned else job.width
        shapes[sample, 2] = job.out_channels


@cpu_function
def _stored_axis(axis: Axis, extent: int, reverse: int, step: int) -> tuple[int, int, int]:
    """The window's start along a stored axis, and the offset and step of its output."""
    if reverse:
        return extent - axis.read_start - axis.read_length, (axis.read_length - 1) * step, -step
    return axis.read_start, 0, step


@cpu_function
def _covering_mcus(start: int, length: int, extent: int, shift: int) -> tuple[int, int]:
    """Smoothing reads one chroma sample beyond the window, where the image has one."""
    first = max(start - shift, 0) >> 3 + shift
    return first, (min(start + length - 1 + shift, extent - 1) >> 3 + shift) - first + 1


@cpu_function
def _large_files_first(jobs: Array) -> None:
    """So that a GPU has the other files to work on until the last of those is done."""
    total, first, last = 0, 0, len(jobs) - 1
    for job in jobs:
        total += job.file_length
    for sample in range(len(jobs)):
        if 2 * jobs[sample].file_length * len(jobs) > 3 * total:
            jobs[first].turn, first = sample, first + 1
        else:
            jobs[last].turn, last = sample, last - 1


@table_kernel
def place_windows(
    jobs: Array, axes: Array, pixels_at: Array, groups: Array, blue_first: bool
) -> tuple[int, int, int]:
    """Sets each job to decode what its axes read, as upright rows from `pixels_at[sample]` on.

    Returns the most words, segment ends and coefficients that any group's baseline jobs need.
    """
    most_words = most_ends = most_coefficients = 1
    for group in range(len(groups) - 1):
        words = ends = coefficients = shares = 0
        for sample in range(groups[group], groups[group + 1]):
            job: JpegJob = jobs[sample]
            job.shares_end = shares
            if not (job.baseline or job.progressive):
                continue
            down: Axis = axes[2 * sample]
            across: Axis = axes[2 * sample + 1]
            step_x, step_y = job.out_channels + 0, across.read_length * job.out_channels
            if _TRANSPOSED >> job.orientation & 1:
                down, across, step_x, step_y = across, down, step_y, step_x
            reverse_x = _REVERSES_STORED_X >> job.orientation & 1
            reverse_y = _REVERSES_STORED_Y >> job.orientation & 1
            job.left, x_at, job.out_step_x = _stored_axis(across, job.width, reverse_x, step_x)
            job.top, y_at, job.out_step_y = _stored_axis(down, job.height, reverse_y, step_y)
            job.columns, job.rows = across.read_length, down.read_length
            job.out_at, job.blue_first = pixels_at[sample] + x_at + y_at, blue_first
            job.mcu_left, job.mcu_columns = _covering_mcus(
                job.left, job.columns, job.width, job.shift_x
            )
            job.mcu_top, job.mcu_rows = _covering_mcus(job.top, job.rows, job.height, job.shift_y)
            if job.progressive:
                continue

            job.words_at, job.segment_ends_at, job.coefficients_at = words, ends, coefficients
            words += divide_up(job.file_length - job.scan_at + SCAN_PADDING, 4)
            ends += job.segments
            coefficients += window_blocks(job) * BLOCK_SIZE
            shares += shares_of(job)
            job.shares_end = shares
        _large_files_first(jobs[groups[group] : groups[group + 1]])
        most_words, most_ends = max(most_words, words), max(most_ends, ends)
        most_coefficients = max(most_coefficients, coefficients)
    return most_words, most_ends, most_coefficients
