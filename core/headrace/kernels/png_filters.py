"""Undoes the prediction that PNG applies to each row."""

from headrace.formats.png import PngHeader
from headrace.kernels.language import Array, cpu_function, cpu_kernel, cpu_subroutine, i64, u64
from headrace.kernels.packing import COLUMNS, LEFT, ROWS, TARGET, TOP, look_up_colours, pack

_NONE, _LEFT, _ABOVE, _AVERAGE, _PAETH = range(5)


@cpu_function
def _paeth(left: int, above: int, corner: int) -> int:
    """Whichever is nearest to left + above - corner; of equals, the first. It is the low byte.

    Each is packed below its distance and rank, so that no branch depends on the pixels.
    """
    across, down = (left - corner) << 10, (above - corner) << 10
    return min(abs(down) + left, abs(across) + (above + 256), abs(across + down) + (corner + 512))


@cpu_function
def _predicted(kind: int, left: int, above: int, corner: int) -> int:
    if kind == _PAETH:
        return _paeth(left, above, corner)
    if kind == _AVERAGE:
        return left + above >> 1
    return left * (kind == _LEFT) + above * (kind == _ABOVE)


@cpu_function
def _restore(kind: int, lines: tuple[Array, Array, Array], at: int, step: int, left: int) -> int:
    given, above, row = lines
    guess = _predicted(kind, left, i64(above[u64(at)]), i64(above[u64(at - step)]))
    row[u64(at)] = value = i64(given[u64(at)]) + guess & 255
    return value


@cpu_function
def _unfilter_row(kind: int, given: Array, above: Array, step: int, row: Array) -> None:
    """The pixel to the left stays in variables, since reading it back would set the pace."""
    lines, last = (given, above, row), step - 1
    a, b, c, d = i64(row[0]), i64(row[min(1, last)]), i64(row[min(2, last)]), i64(row[last])
    for at in range(step, len(row), step):
        a = _restore(kind, lines, at, step, a)
        if step > 1:
            b = _restore(kind, lines, at + 1, step, b)
        if step > 2:
            c = _restore(kind, lines, at + 2, step, c)
        if step > 3:
            d = _restore(kind, lines, at + 3, step, d)


@cpu_subroutine
def _unfilter(rows: Array, header: PngHeader, height: int, pitch: int, out: Array) -> bool:
    """The first `pitch` bytes of the first rows, since no pixel depends on those after it.

    Each of `rows` starts with its kind of filter. False if that is none of PNG's.
    """
    step, whole_pitch = i64(header.samples), 1 + header.width * header.samples
    for y in range(header.height):
        kind, given = i64(rows[y * whole_pitch]), rows[y * whole_pitch + 1 :]
        if kind > _PAETH:
            return False
        if y >= height:
            continue
        row, above = out[y * pitch : (y + 1) * pitch], out[max(y - 1, 0) * pitch :]
        for at in range(step):
            row[at] = given[at] + _predicted(kind, 0, i64(above[at]) if y else 0, 0)
        # Constant kinds, so that each has a loop of its own.
        if y == 0:
            for at in range(step, pitch):
                row[at] = given[at] + _predicted(kind, i64(row[at - step]), 0, 0)
        elif kind == _PAETH:
            _unfilter_row(_PAETH, given, above, step, row)
        elif kind == _AVERAGE:
            _unfilter_row(_AVERAGE, given, above, step, row)
        elif kind == _ABOVE:
            _unfilter_row(_ABOVE, given, above, step, row)
        elif kind == _LEFT:
            _unfilter_row(_LEFT, given, above, step, row)
        else:
            _unfilter_row(_NONE, given, above, step, row)
    return True


@cpu_subroutine
def _write_window(
    header: PngHeader, files: Array, corner: Array, pitch: int, window: Array, blue_first: bool
) -> bool:
    rows, columns, samples = window[ROWS], window[COLUMNS], i64(header.samples)
    if header.indexed:
        colours = files[header.palette_at : header.palette_at + header.palette_bytes]
        for y in range(rows):
            target = window[TARGET] + 3 * y * columns
            if not look_up_colours(corner[y * pitch :][:columns], colours, blue_first, target):
                return False
        return True
    step = 0 if header.channels > samples else -1 if blue_first else 1
    first, shape = i64(corner.ctypes.data) + 2 * (step < 0), (rows, columns, i64(header.channels))
    pack(first, (pitch, samples, step), shape, window[TARGET])
    return True


@cpu_kernel
def unfilter_windows(
    headers: Array,
    files: Array,
    rows: Array,
    stored: Array,
    windows: Array,
    blue_first: bool,
    damaged: Array,
) -> None:
    """`rows` are those of the files that are not yet known to be damaged, end to end."""
    for sample in range(len(headers)):
        if damaged[sample]:
            continue
        header, window = headers[sample], windows[sample]
        pitch = (window[LEFT] + window[COLUMNS]) * header.samples
        corner = stored[window[TOP] * pitch + window[LEFT] * header.samples :]
        damaged[sample] = not (
            _unfilter(rows, header, window[TOP] + window[ROWS], pitch, stored)
            and _write_window(header, files, corner, pitch, window, blue_first)
        )
        rows = rows[header.row_bytes :]
