"""Huffman decoding on the GPU: one thread block to an image, one slice of its scan to a thread.

A Huffman decoder started at a wrong bit soon falls into step (Weissenberger and Schmidt, arXiv
2111.09219). So each thread walks its slice from a guess, then again from where its left neighbour
ended, until nothing changes. Running totals then give each slice its first block and DC values,
and a last walk of the slices that the window needs writes its coefficients. Where each slice turned
out to start is handed back, to be the guess next time.
"""

import numpy as np

from headrace.formats.jpeg import BLOCK_SIZE, EOI
from headrace.kernels.jpeg.cuda_scan import THREADS, WARPS, count_before, prepare_scan
from headrace.kernels.jpeg.entry_rows import DAMAGED, LEARNT
from headrace.kernels.jpeg.huffman import (
    INVALID,
    TABLE_SIZE,
    TABLES,
    advance,
    bits_used,
    definition_at,
    fill_table,
    search,
    table_index,
    value_of,
)
from headrace.kernels.jpeg.job import JpegJob, mcus_to_check
from headrace.kernels.language import (
    WHOLE_WARP,
    Array,
    clamp,
    cuda,
    divide_up,
    gpu_function,
    i32,
    u32,
    u64,
    warp_index,
)

_MIN_SLICE_BITS = 256
_ALL_TABLES = TABLES * TABLE_SIZE
# Each slice's running totals: blocks and three DC values. A restart marker sets them anew.
_TOTALS = 4
_ALL_TOTALS = _TOTALS * THREADS
# What a walk has met, as bits.
_SEGMENT_END, _DAMAGE = 1, 2
# A turn takes one symbol of any kind, then so many AC symbols that are in the table, unbranched.
_MORE_SYMBOLS = 4


@gpu_function
def _segment_at(job: JpegJob, segment_ends: Array, bit: int) -> int:
    low, high = i32(0), i32(job.segments - 1)
    while low < high:
        middle = i32(low + high >> 1)
        if segment_ends[job.segment_ends_at + middle] > bit:
            high = middle
        else:
            low = i32(middle + 1)
    return low


@gpu_function
def _blocks_through(job: JpegJob, segment: int) -> int:
    mcus = min((segment + 1) * job.mcus_per_segment, job.mcus_across * job.mcus_down)
    return i32(mcus * job.blocks_per_mcu)


@gpu_function
def _window_mcu(job: JpegJob, block: int) -> tuple[int, int]:
    """The column and row of a block's MCU, counted from the window's."""
    mcu = u32(u32(block) // u32(job.blocks_per_mcu))
    row = i32(mcu // u32(job.mcus_across))
    return i32(i32(mcu) - row * job.mcus_across - job.mcu_left), i32(row - job.mcu_top)


@gpu_function
def _window_mcus_before(job: JpegJob, block: int) -> int:
    column, row = _window_mcu(job, block)
    in_row = clamp(column, 0, job.mcu_columns) * i32(u32(row) < u32(job.mcu_rows))
    return i32(clamp(row, 0, job.mcu_rows) * job.mcu_columns + in_row)


@gpu_function
def _place_of(job: JpegJob, column: int, row: int, unit: int, exists: bool) -> int:
    """Where a block's coefficients go, or -1."""
    inside = (u32(column) < u32(job.mcu_columns)) & (u32(row) < u32(job.mcu_rows)) & exists
    at = i32(((row * job.mcu_columns + column) * job.blocks_per_mcu + unit) * BLOCK_SIZE)
    return i32(cuda.selp(inside, at, i32(-1)))


@gpu_function
def _window(high: int, low: int, bit: int) -> int:
    """The 32 bits from `bit` on, which lies in the word `high`."""
    return u32((u64(high) << u64(32) | u64(low)) << u64(bit & 31) >> u64(32))


@gpu_function
def _entry(tables: Array, table: int, window: int) -> int:
    return i32(tables[u32(table * TABLE_SIZE + table_index(window))])


@gpu_function
def _put(
    job: JpegJob, quads: Array, index: int, quad: int, at: int, zigzag: int, value: int
) -> tuple[int, int]:
    """Gathers neighbouring coefficients in fours, since the count of stores would set the pace.

    `zigzag` has been moved past the value. Returns the new `index` and `quad`.
    """
    place = i32(at + min(zigzag, i32(BLOCK_SIZE)) - 1)
    own = i32(place >> 2)
    if (own != index) & (quad != 0):
        quads[(job.coefficients_at >> 2) + u32(index)] = quad
    bits = u64(u32(cuda.selp(at >= 0, value, i32(0)) & 0xFFFF)) << u64(16 * (place & 3))
    return own, u64(cuda.selp(own != index, u64(0), quad)) | bits


@gpu_function
def _walk(
    job: JpegJob,
    files: Array,
    tables: Array,
    words: Array,
    segment_ends: Array,
    edge: int,
    stop: int,
    entry_point: int,
    totals: tuple[int, int, int, int],
    quads: Array,
    blocks_to_check: int,
    write: int,
) -> tuple[int, int, int, int, int, int]:
    """Decodes the symbols that start in the slice from `edge` to `stop`.

    An entry point holds the block within the MCU, six bits of zig-zag index, and five for how far
    the first symbol lies into the slice. Returns the next slice's, the four totals, and what was
    met. Without `write`, blocks are not counted from the image's start, so damage is only likely.
    With it, the blocks that start in the slice are written, each to its end.
    """
    block, luma_dc, blue_dc, red_dc = totals
    bit, zigzag = i32(edge + (entry_point & 31)), i32(entry_point >> 5 & 63)
    unit, luma_blocks = i32(entry_point >> 11), i32(1 << job.shift_x + job.shift_y)
    segment, met, index, quad = _segment_at(job, segment_ends, bit), i32(0), i32(0), u64(0)
    # Every pass of this loop stays within a segment. The last ends where the scan does, at or
    # after `stop`, so `segment` stays in range and reads stay within the scan's padding.
    while bit < stop:
        end = i32(segment_ends[job.segment_ends_at + segment])
        limit, last_block = i32(min(stop, end)), _blocks_through(job, segment)
        # As on the CPU, damage in a segment that ends above the window does not count.
        reaches_window = last_block > job.mcu_top * job.mcus_across * job.blocks_per_mcu
        checked = i32(min(last_block, blocks_to_check) * i32(reaches_window))
        column, row = _window_mcu(job, block)
        at = _place_of(job, column, row, unit, (block < last_block) & (zigzag == 0))
        high, low = words[job.words_at + (bit >> 5)], words[job.words_at + (bit >> 5) + 1]
        # A turn stays within one block and one word.
        while (bit < limit) | ((write != 0) & (zigzag != 0) & (bit < end)):
            ahead = words[job.words_at + u32((bit >> 5) + 2)]  # used last, which hides the wait
            word_end, is_dc = i32((bit | 31) + 1), zigzag == 0
            ac_table = i32(cuda.selp(unit < luma_blocks, i32(1), i32(3)))
            window, table = _window(high, low, bit), i32(ac_table - i32(is_dc))
            entry = _entry(tables, table, window)
            if entry == 0:
                entry = search(files, definition_at(job, table), table, window)
            bit, zigzag = i32(bit + bits_used(entry)), i32(zigzag + advance(entry))
            value, invalid = value_of(entry, window), entry == INVALID
            change = i32(cuda.selp(is_dc, value, i32(0)))
            luma_dc = i32(luma_dc + change * i32(unit < luma_blocks))
            blue_dc = i32(blue_dc + change * i32(unit == luma_blocks))
            red_dc = i32(red_dc + change * i32(unit > luma_blocks))
            if write:
                chroma_dc = cuda.selp(unit == luma_blocks, blue_dc, red_dc)
                dc = cuda.selp(unit < luma_blocks, luma_dc, chroma_dc)
                value = i32(cuda.selp(is_dc, dc, value))
                index, quad = _put(job, quads, index, quad, at, zigzag, value)
            until = i32(min(cuda.selp(write != 0, end, limit), word_end))
            for _ in range(_MORE_SYMBOLS):  # an entry of zero changes nothing
                window, goes_on = _window(high, low, bit), (zigzag < BLOCK_SIZE) & (bit < until)
                entry = i32(cuda.selp(goes_on, _entry(tables, ac_table, window), i32(0)))
                bit, zigzag = i32(bit + bits_used(entry)), i32(zigzag + advance(entry))
                if write:
                    index, quad = _put(job, quads, index, quad, at, zigzag, value_of(entry, window))
            # A symbol that runs past the end is only the ones that pad a segment to a whole byte.
            if (zigzag >= BLOCK_SIZE) & (bit <= end):
                counts = block < checked or not write
                met = i32(met | _DAMAGE * i32(invalid & counts))
                block, unit, zigzag = i32(block + 1), i32(unit + 1), i32(0)
                ends_mcu = i32(unit == job.blocks_per_mcu)
                unit, column = i32(unit & ends_mcu - 1), i32(column + ends_mcu)
                ends_row = i32(column + job.mcu_left == job.mcus_across)
                column, row = i32(column - ends_row * job.mcus_across), i32(row + ends_row)
                at = _place_of(job, column, row, unit, block < last_block)
            # A conditional expression on these variables would be compiled to local memory.
            crossed = bit >= word_end
            high, low = u32(cuda.selp(crossed, low, high)), u32(cuda.selp(crossed, ahead, low))
        if bit >= end:
            met = i32(met | _SEGMENT_END | _DAMAGE * i32(block < checked))
            block, unit, zigzag, segment = last_block, i32(0), i32(0), i32(segment + 1)
            bit, luma_dc, blue_dc, red_dc = end, i32(0), i32(0), i32(0)
    if quad != 0:
        quads[(job.coefficients_at >> 2) + u32(index)] = quad
    return i32(unit << 11 | zigzag << 5 | bit - stop), block, luma_dc, blue_dc, red_dc, met


@gpu_function
def _deal(item: int, queue: Array, counts: Array) -> int:
    """Hands the items that are not -1 to the first threads, so that few warps have work.

    Returns this thread's, or -1.
    """
    thread = i32(cuda.threadIdx.x)
    votes = u32(cuda.ballot_sync(WHOLE_WARP, item >= 0))
    counts[warp_index()] = i32(cuda.popc(votes))
    cuda.syncthreads()
    before, total = count_before(votes), i32(0)
    for warp in range(WARPS):
        before = i32(before + counts[warp] * i32(warp < warp_index()))
        total = i32(total + counts[warp])
    if item >= 0:
        queue[u32(before)] = item
    cuda.syncthreads()
    return i32(queue[thread] if thread < total else -1)


def decode_coefficients(
    jobs: Array,
    files: Array,
    file_words: Array,
    scan: Array,
    words: Array,
    segment_ends: Array,
    quads: Array,
    entry_points: Array,
    reports: Array,
) -> None:
    """Writes the window's coefficients, in zig-zag order and four to a word, to the zeroed `quads`.

    `file_words` and `words` are `files` and `scan` again.
    """
    tables = cuda.shared.array(_ALL_TABLES, np.uint16)
    entries = cuda.shared.array(THREADS, np.int32)
    met = cuda.shared.array(THREADS, np.int32)
    totals = cuda.shared.array(_ALL_TOTALS, np.int32)
    queue = cuda.shared.array(THREADS, np.int32)
    counts = cuda.shared.array(WARPS, np.int32)
    place: JpegJob = jobs[cuda.blockIdx.x]
    image, thread = place.turn, i32(cuda.threadIdx.x)
    job: JpegJob = jobs[image]
    if job.baseline == 0:
        reports[image] = 0
        return

    for index in range(thread, _ALL_TABLES, THREADS):
        tables[index] = 0
    cuda.syncthreads()
    workers = THREADS // TABLES
    table = thread // workers
    fill_table(files, definition_at(job, table), table, tables, thread % workers, workers)
    bits, closing = prepare_scan(job, files, file_words, scan, segment_ends, totals)
    if bits == 0:
        reports[image] = DAMAGED
        return

    slice_bits = i32(max(divide_up(bits, THREADS), _MIN_SLICE_BITS))
    slices, guess = i32(divide_up(bits, slice_bits)), i32(0)
    if 0 < thread < slices:
        guess = i32(entry_points[image * THREADS + thread])
    entries[thread] = guess * i32(guess >> 11 < job.blocks_per_mcu)
    part = i32(thread if thread < slices else -1)
    while cuda.syncthreads_or(i32(part >= 0)):  # after n rounds the first n slices are right
        following = i32(0)
        if part >= 0:
            edge, mine = i32(part * slice_bits), u32(_TOTALS * part)
            result = _walk(
                job, files, tables, words, segment_ends, edge, i32(min(edge + slice_bits, bits)),
                entries[u32(part)], (i32(0), i32(0), i32(0), i32(0)), quads, i32(0), i32(False),
            )  # fmt: skip
            following, met[u32(part)] = result[0], result[5]
            totals[mine], totals[u32(mine + 1)] = result[1], result[2]
            totals[u32(mine + 2)], totals[u32(mine + 3)] = result[3], result[4]
        cuda.syncthreads()
        stale = i32(-1)
        if 0 <= part < slices - 1 and entries[u32(part + 1)] != following:
            stale = i32(part + 1)
            entries[u32(stale)] = following
        part = _deal(stale, queue, counts)
    entry_points[image * THREADS + thread] = entries[thread]
    own_blocks = totals[_TOTALS * thread]
    report = i32(LEARNT if cuda.syncthreads_or(i32(entries[thread] != guess)) else 0)

    if thread < _TOTALS:
        running = i32(0)
        for other in range(slices):
            own = totals[u32(_TOTALS * other + thread)]
            totals[u32(_TOTALS * other + thread)] = running
            running = i32(own + running * i32(met[u32(other)] & _SEGMENT_END == 0))
    cuda.syncthreads()

    blocks_to_check = i32(mcus_to_check(job, closing == EOI) * job.blocks_per_mcu)
    needed = False
    if thread < slices:
        first = totals[_TOTALS * thread]
        beyond = i32(first + own_blocks + job.blocks_per_mcu)
        needed = _window_mcus_before(job, first) < _window_mcus_before(job, beyond)
        if met[thread] != 0:
            segment = _segment_at(job, segment_ends, i32(thread * slice_bits))
            needed = min(first, _blocks_through(job, segment)) <= blocks_to_check
    part, damage = _deal(i32(thread if needed else -1), queue, counts), i32(0)
    if part >= 0:
        edge, mine = i32(part * slice_bits), u32(_TOTALS * part)
        before = totals[mine], totals[u32(mine + 1)], totals[u32(mine + 2)], totals[u32(mine + 3)]
        damage = _DAMAGE & _walk(
            job, files, tables, words, segment_ends, edge, i32(min(edge + slice_bits, bits)),
            entries[u32(part)], before, quads, blocks_to_check, i32(True),
        )[5]  # fmt: skip
    reports[image] = DAMAGED if cuda.syncthreads_or(i32(damage)) else report
