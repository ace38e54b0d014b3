"""Computes batches, several at a time, each on a lane: a thread and, with a GPU, its own stream."""

import contextlib
import os
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

from headrace.errors import BadSamplesError, Skipped
from headrace.memory.batch import Batch
from headrace.memory.order import HOST, AccessOrder
from headrace.memory.scratchpad import Scratchpad
from headrace.promise import Promise
from headrace.runtime import joining
from headrace.runtime.order import Step
from headrace.runtime.pace import Pace
from headrace.runtime.recording import Recorder
from headrace.runtime.run import Program, Request, Run
from headrace.runtime.skipping import Retries
from headrace.runtime.workers import Workers
from headrace.threads import Threads


class Result(NamedTuple):
    outputs: list[Batch]
    real_samples: int
    skipped: Sequence[Skipped]
    finished: float
    # What the request's `ahead` has made of it.
    prepared: Any = None


Pending: TypeAlias = Promise[Result | None]


class Executor:
    def __init__(self, program: Program, threads: int, depth: int, recorder: Recorder) -> None:
        self._recorder = recorder
        self.program, self.process = program, os.getpid()
        in_order = any(stage.operator.sequential for stage in program.plan.stages)
        lanes = 1 if in_order else depth
        self._lanes, self._workers = Threads(lanes, "headrace-lane"), Workers(threads, lanes)
        self._lane = threading.local()
        self._streams: list[int] = []
        self.pace = Pace(program, depth)

    def submit(self, prepare: Callable[[], Request | None]) -> Pending:
        """`prepare` runs on the lane, where it may wait. It returns None at the end of the data."""
        result: Pending = Promise()
        self._start([result], self._serve, prepare, result)
        return result

    def submit_joined(self, requests: Sequence[Request]) -> list[Pending]:
        results: list[Pending] = [Promise() for _ in requests]
        self._start(results, self._serve_joined, requests, results)
        return results

    def _start(self, results: list[Pending], serve: Callable[..., None], *arguments: Any) -> None:
        def begin() -> None:
            if lag := self.pace.lag:
                time.sleep(lag)
            if not all(result.done for result in results):
                serve(*arguments)

        self._lanes.submit(begin, others=results)

    def close(self, block: bool) -> None:
        """Batches under way finish, and the threads end."""
        self._lanes.shutdown(block)
        self._workers.close(block)
        while self.program.gpu and self._streams:
            self.program.gpu.return_stream(self._streams.pop())

    def _order(self) -> AccessOrder:
        gpu = self.program.gpu
        if gpu is None:
            return HOST
        if not hasattr(self._lane, "order"):
            gpu.enter_thread()
            self._lane.order = AccessOrder(gpu, gpu.borrow_stream(), gpu)
            self._streams.append(self._lane.order.stream)
        order: AccessOrder = self._lane.order
        return order

    def _serve(self, prepare: Callable[[], Request | None], result: Pending) -> None:
        try:
            began, request = time.perf_counter(), prepare()
            if request and request.fed:
                self._recorder.fetched(request, began)
            if request is None:
                result.settle(None)
            elif self.program.skips:
                self._compute_skipping(request, result)
            else:
                self._compute(request, [request.step], [result])
        except BaseException as error:
            if not result.done:
                result.settle(None, error)

    def _serve_joined(self, requests: Sequence[Request], results: list[Pending]) -> None:
        steps = [request.step for request in requests]
        # After a failure each batch is computed alone, so that the error comes with its own.
        with contextlib.suppress(Exception):
            self._compute(joining.joined(requests), steps, results)
        for request, result in zip(requests, results, strict=True):
            if not result.done:
                self._serve(request._replace, result)

    def _compute_skipping(self, request: Request, result: Pending) -> None:
        retries = Retries(self.program.schedule, request.step, bool(request.fed))
        while not result.done:
            try:
                self._compute(request, [request.step], [result], retries.skipped)
            except BadSamplesError as error:
                request = request._replace(picks=retries.without(error, request.picks))

    def _compute(
        self,
        request: Request,
        steps: list[Step],
        results: list[Pending],
        skipped: Sequence[Skipped] = (),
    ) -> None:
        program, order = self.program, self._order()
        stream = order.gpu.on_stream(order.stream) if order.gpu else contextlib.nullcontext()
        scratch, ready = Scratchpad(order), None
        run = Run(program, request, self._workers, scratch)
        run.times_device = self._recorder.times_device()
        try:
            with stream:
                parts = [run.execute()]
                if len(steps) > 1:
                    parts = [*joining.parted(run, steps)]
                ready = order.mark()
            self.pace.computed(run)
            # A slow consumer can spare the time, and every call saved on its thread counts.
            ahead = request.ahead if self.pace.lag else None
            if ahead:
                self._workers.turn.give()
                HOST.wait_for(ready)
            pending = None if ahead else ready
            marks = [pending if v in program.on_stream else None for v in program.plan.outputs]
            for step, batches, result in zip(steps, parts, results, strict=True):
                if not result.done:
                    outputs = [*map(Batch.ready_at, batches, marks)]
                    real = (request.picks or step).real
                    done = Result(outputs, real, skipped, time.perf_counter())
                    result.settle(done._replace(prepared=ahead(done)) if ahead else done)
        finally:
            self._workers.turn.give()
            # The run holds every buffer until its stream is idle, so none needs a release event.
            ready = ready or order.mark()
            scratch.close(ready)
            HOST.wait_for(ready)
            self._recorder.computed(run)
