"""Splits a batch into groups of neighbouring samples that are worked on together."""

from headrace.memory.batch import Table, offsets_of
from headrace.runtime.run import Run

# On the CPU a group is one thread's task, and its pixels should stay in the cache. But each task
# holds the GIL for a while, so the more threads there are, the longer it must be.
_CPU_LEAST_PER_THREAD, _CPU_MOST = 128 << 10, 4 << 20
_TASKS_PER_THREAD = 2
# On the GPU groups take turns with one set of working memory, a few times this size.
_GPU_MOST = 256 << 20


def group_bounds(run: Run, nbytes: Table) -> list[int]:
    """Where each group starts, and the last one ends, given the bytes that each sample works on."""
    ends = offsets_of(nbytes)
    total = int(ends[-1])
    if run.gpu:
        budget = total // (total // _GPU_MOST + 1) + 1
    else:
        even = -(-total // (_TASKS_PER_THREAD * run.workers.count))
        budget = max(min(even, _CPU_MOST), _CPU_LEAST_PER_THREAD * run.workers.count)
    return bounds_within(ends, budget)


def bounds_within(ends: Table, budget: int) -> list[int]:
    """Of groups of things laid end to end. A group's last thing may go past the budget."""
    if ends[-1] <= budget:
        return [0, len(ends) - 1]
    groups = ends[:-1] // budget
    starts = (groups[1:] != groups[:-1]).nonzero()[0] + 1
    return [0, *starts.tolist(), len(ends) - 1]


def restart_by_group(offsets: Table, bounds: Table) -> int:
    """Makes the offsets count from the start of each group. Returns the largest group's size."""
    if len(bounds) == 2:
        return int(offsets[-1])
    starts = offsets[bounds]
    offsets[:-1] -= starts[:-1].repeat(bounds[1:] - bounds[:-1])
    return int((starts[1:] - starts[:-1]).max())
