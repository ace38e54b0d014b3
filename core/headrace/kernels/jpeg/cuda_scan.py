"""Takes the stuffed zeros and the markers out of a scan on the GPU, one thread block to a scan."""

from headrace.formats.jpeg import MARKER, RST0, RST7
from headrace.kernels.jpeg.entry_rows import SLICES
from headrace.kernels.jpeg.job import JpegJob
from headrace.kernels.language import (
    WARP,
    WHOLE_WARP,
    Array,
    cuda,
    divide_up,
    gpu_function,
    i32,
    lane_index,
    u32,
    u64,
    warp_index,
)

THREADS = SLICES
WARPS = THREADS // WARP
# Where the warps' counts lie in shared memory.
_KEPT, _RESTARTS, _CLOSING = 0, WARPS, 2 * WARPS
# A warp takes this many bytes in a turn where they hold no marker, and otherwise one to a lane.
_STRETCH = 4 * WARP


@gpu_function
def count_before(votes: int) -> int:
    """How many of the lanes before this one have voted."""
    return i32(cuda.popc(u32(votes & (1 << lane_index()) - 1)))


@gpu_function
def _put(job: JpegJob, scan: Array, place: int, byte: int) -> None:
    """Reversed within each word, so that words read as big-endian."""
    scan[4 * job.words_at + u32(place ^ 3)] = byte


@gpu_function
def _unstuff_stretch(
    job: JpegJob, file_words: Array, start: int, kept: int, scan: Array, write: int
) -> int:
    """Returns how many data bytes the stretch holds, or 0 if it may hold a marker."""
    lane = lane_index()
    at = job.file_start + start - 1
    index = (at >> 2) + lane
    five = (u64(file_words[index + 1]) << u64(32) | u64(file_words[index])) >> u64(8 * (at & 3))
    preceding, word = u32(five), u32(five >> u64(8))
    # The lowest bit of each byte that follows 0xFF.
    stuffed = u32(u32(((preceding & 0x7F7F7F7F) + 0x01010101) & preceding & 0x80808080) >> u32(7))
    open_end = (lane == WARP - 1) & (u32(word >> u32(24)) == MARKER)
    if cuda.ballot_sync(WHOLE_WARP, (u32(word & stuffed * 255) != 0) | open_end) != 0:
        return i32(0)
    one = u32(cuda.ballot_sync(WHOLE_WARP, stuffed != 0))
    two = u32(cuda.ballot_sync(WHOLE_WARP, u32(stuffed & stuffed - 1) != 0))
    if write:
        place = i32(kept + 4 * lane - count_before(one) - count_before(two))
        for byte in range(4):
            if stuffed & 1 << 8 * byte == 0:
                _put(job, scan, place, i32(word >> u32(8 * byte)) & 255)
                place = i32(place + 1)
    return i32(_STRETCH - i32(cuda.popc(one)) - i32(cuda.popc(two)))


@gpu_function
def _unstuff(
    job: JpegJob,
    files: Array,
    file_words: Array,
    start: int,
    stop: int,
    kept: int,
    restarts: int,
    scan: Array,
    segment_ends: Array,
    write: int,
) -> tuple[int, int, int, int]:
    """One warp counts, or writes, the data bytes and restart markers in a part of the file.

    Also returns the marker that ended the scan, or 0, and whether a restart was misnumbered.
    """
    lane = lane_index()
    closing, misnumbered, cached = i32(0), False, start
    while start < stop and closing == 0:
        if start >= cached:  # one wait brings in the next turns' bytes; the vote keeps the load
            ahead = i32(files[job.file_start + min(start + lane * WARP, stop - 1)])
            cuda.ballot_sync(WHOLE_WARP, ahead == MARKER)
            cached = i32(start + WARP * WARP)
        if start + _STRETCH <= min(stop, job.file_length - 4):
            plain = _unstuff_stretch(job, file_words, start, kept, scan, write)
            if plain != 0:
                kept, start = i32(kept + plain), i32(start + _STRETCH)
                continue
        at = i32(start + lane)
        inside, is_data, marker = at < stop, False, i32(0)
        if inside:
            is_data = i32(files[job.file_start + at - 1]) != MARKER
            if i32(files[job.file_start + at]) == MARKER:
                marker = i32(MARKER)
                if at + 1 < job.file_length:
                    marker = i32(files[job.file_start + at + 1])
                is_data = marker == 0
        is_restart = RST0 <= marker <= RST7
        closers = u32(cuda.ballot_sync(WHOLE_WARP, 0 < marker < MARKER and not is_restart))
        if closers != 0:
            last_lane = i32(cuda.popc(u32((closers - 1) & ~closers)))
            closing = i32(files[job.file_start + start + last_lane + 1])
            is_data, is_restart = is_data and lane < last_lane, is_restart and lane < last_lane
        data_lanes = u32(cuda.ballot_sync(WHOLE_WARP, is_data))
        restart_lanes = u32(cuda.ballot_sync(WHOLE_WARP, is_restart))
        if write:
            place = i32(kept + count_before(data_lanes))
            if is_data:
                _put(job, scan, place, i32(files[job.file_start + at]))
            if is_restart:  # the caller has checked that there is a slot for each
                number = i32(restarts + count_before(restart_lanes))
                segment_ends[job.segment_ends_at + number] = 8 * place
                misnumbered = misnumbered or marker != RST0 + (number & 7)
        kept = i32(kept + i32(cuda.popc(data_lanes)))
        restarts = i32(restarts + i32(cuda.popc(restart_lanes)))
        start = i32(start + WARP)
    return kept, restarts, closing, i32(misnumbered)


@gpu_function
def prepare_scan(
    job: JpegJob, files: Array, file_words: Array, scan: Array, segment_ends: Array, shared: Array
) -> tuple[int, int]:
    """All threads unstuff the scan. Returns its bits, or 0 for damage, and its last marker."""
    thread = i32(cuda.threadIdx.x)
    warp = warp_index()
    share = divide_up(job.file_length - job.scan_at, WARPS * _STRETCH) * _STRETCH
    start = i32(job.scan_at + warp * share)
    stop = i32(min(start + share, job.file_length))
    kept, restarts, closing, _ = _unstuff(
        job, files, file_words, start, stop, i32(0), i32(0), scan, segment_ends, i32(False)
    )
    shared[_KEPT + warp], shared[_RESTARTS + warp] = kept, restarts
    shared[_CLOSING + warp] = closing
    cuda.syncthreads()

    all_kept, all_restarts, closing, in_scan = i32(0), i32(0), i32(0), False
    for other in range(WARPS):
        if closing == 0:
            if other == warp:
                kept, restarts, in_scan = all_kept, all_restarts, True
            all_kept = i32(all_kept + shared[_KEPT + other])
            all_restarts = i32(all_restarts + shared[_RESTARTS + other])
            closing = shared[_CLOSING + other]
    damaged = all_restarts != job.segments - 1
    if in_scan and not damaged:
        written = _unstuff(
            job, files, file_words, start, stop, kept, restarts, scan, segment_ends, i32(True)
        )
        damaged = written[3] != 0
    if thread == 0:
        segment_ends[job.segment_ends_at + job.segments - 1] = 8 * all_kept
        # Look-ahead never decides a symbol, but it should not read what nothing wrote.
        for place in range(all_kept, (all_kept & ~3) + 16):
            _put(job, scan, i32(place), i32(0))
    if cuda.syncthreads_or(i32(damaged)):
        return i32(0), closing

    for segment in range(thread, job.segments, THREADS):
        at = job.segment_ends_at + segment
        damaged = damaged or segment_ends[at] == (segment_ends[at - 1] if segment else i32(0))
    return i32(0 if cuda.syncthreads_or(i32(damaged)) else 8 * all_kept), closing
