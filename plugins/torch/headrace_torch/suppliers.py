"""The ways in which a loader's jobs become batches."""

import collections
from typing import Any, NamedTuple

import torch

from headrace import PipelineError
from headrace_torch import sharing
from headrace_torch.fetching import Exhausted, Fetcher, Job
from headrace_torch.generators import Borrowed, seed_all
from headrace_torch.lowering.datasets import Images, Tensors, as_indices

# As many jobs as a pipeline keeps in flight: more of small batches, since it joins more of those.
_LEAST_JOBS, _MOST_JOBS, _SAMPLES_AHEAD = 32, 192, 4096


class Outcome(NamedTuple):
    number: int
    batch: Any
    error: BaseException | None = None
    # Whether the supplier has stopped, and lost the other jobs.
    fatal: bool = False


class Supplier:
    # How many jobs it should be given ahead.
    depth = 1
    # Whether `take` only waits, and may be called from another thread.
    remote = False

    def has_room(self) -> bool:
        return True

    def submit(self, job: Job) -> None:
        raise NotImplementedError

    def take(self) -> Outcome:
        raise NotImplementedError

    def close(self) -> None:
        pass


class _Local(Supplier):
    def __init__(self) -> None:
        self._jobs: collections.deque[Job] = collections.deque()

    def submit(self, job: Job) -> None:
        self._jobs.append(job)


class InProcess(_Local):
    def __init__(self, fetcher: Fetcher, key: int) -> None:
        super().__init__()
        self._fetcher, self._key, self._place, self._borrowed = fetcher, key, [0], Borrowed()
        self._exhausted = False
        fetcher.restart()

    def has_room(self) -> bool:
        return not self._exhausted

    def take(self) -> Outcome:
        job, fetcher = self._jobs.popleft(), self._fetcher
        try:
            if fetcher.iterable:
                batch = fetcher.fetch(job, self._place)
                self._exhausted = batch is Exhausted
                return Outcome(job.number, batch)
            with self._borrowed:
                seed_all(self._key, job.number)
                return Outcome(job.number, fetcher.fetch(job, self._place))
        except Exception as error:
            error.add_note(f"While loading {fetcher.describe(job, self._place[0])}.")
            return Outcome(job.number, None, error)


class Gathered(_Local):
    def __init__(self, tensors: Tensors) -> None:
        super().__init__()
        self._tensors = tensors

    def take(self) -> Outcome:
        job = self._jobs.popleft()
        try:
            return Outcome(job.number, self._tensors.gather(job.indices))
        except Exception as error:
            return Outcome(job.number, None, error)


class Pipelined(_Local):
    """Each pass has a pipeline of its own, so that several can run at once."""

    def __init__(
        self,
        images: Images,
        device: torch.device | None,
        key: int,
        batch_size: int | None,
        first: int,
    ) -> None:
        super().__init__()
        self._images, self._pipeline = images, images.pipeline(device, key, batch_size)
        start = {"batches": first, "position": first * self._pipeline.batch_size}
        self._pipeline.load_state_dict(self._pipeline.state_dict() | start)
        self._batches = self._pipeline.iterate(sharing.allocate, ahead=sharing.Preparer(False))
        self.depth = min(max(_SAMPLES_AHEAD // self._pipeline.batch_size, _LEAST_JOBS), _MOST_JOBS)
        # Without CuPy it is not, even where torch has a GPU.
        self.on_gpu = "[gpu]" in self._pipeline.explain()

    def submit(self, job: Job) -> None:
        self._pipeline.feed_input("index", self._images.places[as_indices(job.indices)])
        super().submit(job)

    def take(self) -> Outcome:
        try:
            outcome = Outcome(self._jobs[0].number, sharing.to_tensors(next(self._batches)))
        except (PipelineError, BufferError) as error:
            outcome = Outcome(self._jobs[0].number, None, error)
        self._jobs.popleft()
        return outcome

    def close(self) -> None:
        self._pipeline.close()
