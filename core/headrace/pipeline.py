"""A pipeline: a graph of operators, and the batches that it gives."""

import contextlib
import dataclasses
import functools
import inspect
import json
import os
import secrets
import threading
import weakref
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Self, overload

from headrace.epoch import Epoch
from headrace.errors import Skipped
from headrace.fn._call import one_of, seed_of, whole_number
from headrace.graph import conditionals, scope
from headrace.graph.arguments import Argument
from headrace.graph.conditionals import do_not_convert
from headrace.graph.node import DataNode, Node, Spec
from headrace.hints import HINTS, refuse_unknown
from headrace.memory.pools import pinning_enabled
from headrace.outputs import EarlyDelivery, Outputs
from headrace.runtime import hardware
from headrace.runtime.adapting import BoundSource, rescheduled, with_sources
from headrace.runtime.building import Offloader, build_program, default_depth
from headrace.runtime.driver import Driver
from headrace.runtime.order import LAST_BATCH_POLICIES
from headrace.runtime.recording import Recorder
from headrace.runtime.run import Allocator
from headrace.runtime.skipping import SkipLog
from headrace.sources.base import ExternalSource
from headrace.sources.setup import IterSetup
from headrace.stats import Stats
from headrace.types import CPU_ONLY_DEVICE_ID

__all__ = ["BoundSource", "DataNode", "Epoch", "Pipeline", "do_not_convert", "pipeline_def"]


class Pipeline:
    """Iterate over it for one epoch, or call `run()` for full batches without end.

    `num_threads` defaults to this process's share of the cores, and `device_id` to the current CUDA
    device. `prefetch_queue_depth` fixes the number of batches in flight. `last_batch` says how an
    epoch ends: "partial", "drop" or "fill". `checkpoint` is what `checkpoint()` returned. With
    `on_error="skip"` bad samples are left out, up to `max_skipped_share` of an epoch.
    """

    def __init__(
        self,
        batch_size: int | None = None,
        num_threads: int | None = None,
        device_id: int | None = None,
        seed: int | None = None,
        exec_pipelined: bool = True,
        prefetch_queue_depth: int | Mapping[str, int] | None = None,
        *,
        last_batch: str = "partial",
        on_error: str = "raise",
        max_skipped_share: float = 0.05,
        executor: Offloader | None = None,
        checkpoint: str | bytes | None = None,
        py_num_workers: int = 1,
        output_dtype: Any = None,
        output_ndim: Any = None,
        output_layout: Any = None,
        **hints: Any,
    ) -> None:
        refuse_unknown(hints)
        self.on_error: str = one_of("on_error", on_error, ("raise", "skip"))
        self._skipped_share = Argument.fixed("max_skipped_share", max_skipped_share, 1, 0, 1)[0]
        self._skips, self._setup = SkipLog(self._skipped_share), IterSetup()
        self._recorder, self.executor = Recorder(), executor
        self.batch_size = self.max_batch_size = whole_number("batch_size", batch_size, 1)
        self.num_threads = whole_number(
            "num_threads", hardware.default_threads() if num_threads is None else num_threads, 1
        )
        if device_id not in (None, CPU_ONLY_DEVICE_ID):
            whole_number("device_id", device_id, 0)
        self.device_id = device_id
        self.last_batch: str = one_of("last_batch", last_batch, LAST_BATCH_POLICIES)
        self.py_num_workers = whole_number("py_num_workers", py_num_workers, 1)
        if isinstance(prefetch_queue_depth, Mapping):
            prefetch_queue_depth = max(prefetch_queue_depth.values())
        if prefetch_queue_depth is not None:
            whole_number("prefetch_queue_depth", prefetch_queue_depth, 1)
        self._depth, self._checkpoint = prefetch_queue_depth, checkpoint
        self._given_seed = seed_of(seed)
        self._first_seed = secrets.randbits(63) if self._given_seed is None else self._given_seed
        self._expected = output_dtype, output_ndim, output_layout
        self._outputs: Outputs | None = None
        self._sinks: list[Node] = []
        self._sources: Mapping[str, BoundSource] = {}
        self._shard: tuple[int, int] | None = None
        self._built: Driver | None = None
        self._building = threading.Lock()
        self._closes_on_exit: list[bool] = []
        self._closed, self._scheduled = False, 0

    # Defining

    @staticmethod
    def current() -> "Pipeline | None":
        """The pipeline whose graph is being defined."""
        return next(reversed(scope.open_pipelines()), None)

    def __enter__(self) -> Self:
        """A `with` block defines the graph. If that is defined already, it closes the pipeline."""
        self._closes_on_exit.append(self._outputs is not None)
        scope.open_pipelines().append(self)
        return self

    def __exit__(self, *_: object) -> None:
        scope.open_pipelines().remove(self)
        if self._closes_on_exit.pop():
            self.close()

    def set_outputs(self, *outputs: Any) -> None:
        """Operators' outputs, or one dict of them. Batches come as a tuple, or as such a dict."""
        if self._built:
            raise RuntimeError("the pipeline is already built, so its outputs cannot change")
        self._outputs = Outputs(outputs, *self._expected)

    def define_graph(self) -> Any:
        """A subclass may return its outputs from here, instead of calling `set_outputs`."""
        raise RuntimeError("the pipeline has no outputs; use pipeline_def, or call set_outputs()")

    def iter_setup(self) -> None:
        """A subclass may feed one batch's inputs here. StopIteration ends the epoch."""

    def _define(self, graph: Callable[[], Any]) -> None:
        with self:
            outputs = graph()
            self.set_outputs(*(outputs if isinstance(outputs, tuple | list) else [outputs]))

    def _has_input(self) -> bool:
        return type(self).iter_setup is Pipeline.iter_setup or self._setup.take(self.iter_setup)

    def add_sink(self, value: DataNode | Node) -> None:
        """Runs an operator even though no output needs it."""
        self._sinks.append(value.node if isinstance(value, DataNode) else value)

    def build(self) -> None:
        """Finds the data and plans the work. Whatever needs that calls it first."""
        with self._building:
            if self._built or self._closed:
                return
            program = build_program(
                self._defined.nodes, self._sinks, self.batch_size, self.last_batch, self.device_id
            )
            program = rescheduled(
                with_sources(program, self._sources), self.last_batch, self._shard
            )
            program = dataclasses.replace(
                program, skips=self.on_error == "skip", adapts=self._depth is None
            )
            depth = self._depth or default_depth(program, self.num_threads, self.py_num_workers)
            if self.executor:
                program = self.executor.offload(program)
                depth = self._depth or max(depth, self.executor.batches_in_flight)
            driver = Driver(
                program,
                self._first_seed,
                self.num_threads,
                depth,
                self.py_num_workers,
                self._skips,
                self._recorder,
            )
            weakref.finalize(self, driver.close, False)
            if self._checkpoint is not None:
                driver.load(_parse_checkpoint(self._checkpoint), self._given_seed)
            self._built = driver

    def copy(
        self, *, sources: Mapping[str, BoundSource] | None = None, **settings: Any
    ) -> "Pipeline":
        """A new pipeline with this graph and seed, which starts where this one first started.

        `settings` replace the arguments that this one was made with. `sources` supply the
        `external_source` nodes of those names, in place of `feed_input`.
        """
        if type(self).iter_setup is not Pipeline.iter_setup:
            raise TypeError("a pipeline with iter_setup cannot be copied; give its input a source")
        own = {
            "on_error": self.on_error,
            "executor": self.executor,
            "max_skipped_share": self._skipped_share,
            "batch_size": self.batch_size,
            "num_threads": self.num_threads,
            "device_id": self.device_id,
            "seed": self._given_seed,
            "prefetch_queue_depth": self._depth,
            "last_batch": self.last_batch,
            "checkpoint": self._checkpoint,
            "py_num_workers": self.py_num_workers,
        }
        twin = Pipeline(**(own | settings))
        twin._outputs, twin._sinks, twin._shard = self._defined, [*self._sinks], self._shard
        twin._sources = {**self._sources, **(sources or {})}
        twin._recorder = self._recorder
        twin._skips = self._skips.shared(twin._skipped_share)
        if "seed" not in settings:
            twin._first_seed = self._first_seed
        return twin

    def reschedule(
        self, *, last_batch: str | None = None, shard: tuple[int, int] | None = None
    ) -> None:
        """Changes how the samples are dealt out. A change ends any epoch that has begun.

        `shard` is `(shard_id, num_shards)` for the readers that are not sharded already. Their
        order then depends on no seed, so that all processes agree on it, even with one shard.
        """
        last_batch = one_of("last_batch", last_batch or self.last_batch, LAST_BATCH_POLICIES)
        if shard is not None and not 0 <= shard[0] < shard[1]:
            raise ValueError(f"shard must be (shard_id, num_shards), not {shard}")
        with self._building:
            if self._built:
                self._driver.reschedule(rescheduled(self._built.program, last_batch, shard))
            self.last_batch, self._shard = last_batch, shard or self._shard

    def start_py_workers(self) -> None:
        """Does nothing: worker processes are never forked, so they can start at any time."""

    def close(self) -> None:
        """Stops the threads and frees the batches in flight. Delivered batches stay valid."""
        self._closed = True
        if self._built:
            self._built.close(block=True)

    # Epochs

    def __iter__(self) -> Epoch:
        return self.iterate()

    def iterate(
        self,
        allocator: Allocator | None = None,
        *,
        state: Mapping[str, Any] | None = None,
        endless: bool = False,
        on_host: bool = False,
        ahead: Callable[[Any], Any] | None = None,
    ) -> Epoch:
        """Starts an epoch, as `iter()` does, after loading `state` if that is given.

        `endless` gives the batches of `run()`. `on_host` copies GPU outputs to the host, with one
        wait for them all.

        A plugin can supply the memory of GPU outputs: `allocator(shape, dtype, device_id, stream)`
        returns an address, and the object that owns it. The stream does no work, so memory that is
        free in its order is wholly idle. It is the allocator's to protect from the user's streams.

        While a slow consumer takes batches from a GPU, `ahead` is called with each on one of our
        threads, once its values are complete. What it returns, unless None, is delivered instead.
        """
        early = ahead and EarlyDelivery(self._defined, ahead)
        active = self._driver.open_pass(allocator, early, endless, state, self._given_seed)
        return Epoch(self, active, on_host)

    def __len__(self) -> int:
        """The batches in an epoch; the same on every shard."""
        schedule = self._driver.program.schedule
        if not schedule.orders:
            raise TypeError("the pipeline has no reader, so it has no length")
        return schedule.length()

    def __bool__(self) -> bool:
        return True

    def peek(self) -> Any:
        """The batch that comes next, without using it up."""
        result = self._driver.peek()
        if result is None:
            raise ValueError("the epoch has no batch to show")
        return self._defined.deliver(result)

    def set_epoch(self, epoch: int) -> None:
        """Chooses the epoch that comes next. If a loaded state is in that epoch, it continues."""
        self._driver.set_epoch(whole_number("epoch", epoch, 0))

    def state_dict(self) -> dict[str, Any]:
        """Plain values that say which batch comes next. Prefetched batches do not count."""
        return self._driver.save()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._driver.load(state, self._given_seed)
        self._scheduled = 0

    def checkpoint(self, filename: str | os.PathLike[str] | None = None) -> bytes:
        """`state_dict()` as bytes, for the `checkpoint` argument; also written to `filename`."""
        saved = json.dumps(self.state_dict()).encode()
        if filename is not None:
            draft = Path(f"{os.fspath(filename)}.{secrets.token_hex(4)}")
            draft.write_bytes(saved)
            draft.replace(filename)  # a crash must not leave half of the only checkpoint
        return saved

    # DALI's way of running

    def run(self, cuda_stream: Any = None, /, **inputs: Any) -> Any:
        """The next batch. `inputs` are fed to the external sources of those names.

        With `cuda_stream`, that stream waits for GPU outputs; the host does not.
        """
        cuda_stream = inputs.pop("cuda_stream", cuda_stream)
        for name, data in inputs.items():
            self.feed_input(name, data)
        result = self._driver.next_endless() if self._has_input() else None
        self._scheduled = max(self._scheduled - 1, 0)
        if result is None:
            raise StopIteration
        return self._defined.deliver(result, cuda_stream)

    def schedule_run(self) -> None:
        """Starts a batch, for `share_outputs` or `outputs` to collect."""
        self._driver.schedule(self._scheduled + 1)
        self._scheduled += 1

    def share_outputs(self, cuda_stream: Any = None) -> Any:
        if not self._scheduled:
            raise RuntimeError("no batch is scheduled; call schedule_run() first")
        return self.run(cuda_stream)

    outputs = share_outputs

    def release_outputs(self) -> None:
        """Does nothing: a batch is released when the last reference to it goes."""

    def feed_input(
        self,
        data_node: DataNode | str,
        data: Any,
        layout: str | None = None,
        cuda_stream: Any = None,
        use_copy_kernel: bool = False,
    ) -> None:
        """Queues a batch for an `external_source`, given as its output or by its name."""
        self._driver.feed_input(data_node, data, layout, cuda_stream)

    def reset(self) -> None:
        """Starts the next epoch, unless the current one is untouched."""
        self._driver.reset()
        self._scheduled = 0

    # Looking inside

    @property
    def seed(self) -> int:
        return self._built.seed if self._built else self._first_seed

    @property
    def skipped(self) -> list[Skipped]:
        """The bad samples that were left out of delivered batches, each listed once."""
        return self._skips.samples

    @property
    def output_specs(self) -> Any:
        """For each output, in the batch's structure: the `dtype`, `shape` and `layout` of a sample,
        with None for what only running can tell."""
        specs: list[Spec] = [node.spec for node in self._defined.nodes]
        return self._defined.arrange(specs)

    @property
    def output_devices(self) -> Any:
        """For each output, in the batch's structure: "cpu" or "gpu", as it is really delivered."""
        gpu = self._driver.program.gpu
        return self._defined.arrange([n.device if gpu else "cpu" for n in self._defined.nodes])

    @property
    def has_external_source(self) -> bool:
        """If so, the user's code decides the size of each batch, and may end the epoch."""
        nodes = self._driver.program.plan.nodes()
        return any(isinstance(node.operator, ExternalSource) for node in nodes)

    def reader_meta(self, name: str | None = None) -> dict[str, Any]:
        """DALI's facts about the named reader, or about each reader by name."""
        metas = {}
        for number, (node, dataset) in enumerate(self._driver.datasets.items()):
            order = dataset.order
            padding = -order.size % order.shards if order.pad_last_batch else 0
            metas[node.name or f"{node.kind}_{number}"] = {
                "epoch_size": order.size,
                "epoch_size_padded": order.size + padding,
                "number_of_shards": order.shards,
                "shard_id": order.shard,
                "pad_last_batch": order.pad_last_batch,
                "stick_to_shard": True,
            }
        return metas if name is None else metas[one_of("name", name, metas)]

    def epoch_size(self, name: str | None = None) -> Any:
        """The samples of the named reader over all shards, or of each reader by name."""
        if name is not None:
            return self.reader_meta(name)["epoch_size_padded"]
        return {name: self.epoch_size(name) for name in self.reader_meta()}

    def stats(self, reset: bool = False) -> Stats:
        """Where the time has gone, and what limits the rate. `reset` starts the count afresh."""
        return self._recorder.stats(len(self.skipped), reset)

    def trace(self, path: str | os.PathLike[str]) -> contextlib.AbstractContextManager[None]:
        """Saves what the threads do within the `with` block, as a trace that Perfetto opens."""
        return self._recorder.tracing(path)

    def explain(self) -> str:
        """The plan: its stages, their devices, what is fused and which buffers are pinned."""
        driver = self._driver
        gpu = driver.program.gpu
        summary = (
            f"Batches of {self.batch_size} on {f'GPU {gpu.index}' if gpu else 'the CPU'}, "
            f"up to {driver.depth} in flight, {self.num_threads} thread(s)"
        )
        return "\n".join([summary, *driver.program.plan.explain(pinning_enabled())])

    @property
    def _defined(self) -> Outputs:
        if self._outputs is None:
            self._define(self.define_graph)
        assert self._outputs
        return self._outputs

    @property
    def _driver(self) -> Driver:
        if self._built is None:
            self.build()
        if self._built is None or self._closed:
            raise RuntimeError("the pipeline is closed")
        return self._built


def _parse_checkpoint(checkpoint: str | bytes) -> Any:
    try:
        return json.loads(checkpoint)
    except ValueError:
        raise ValueError(
            "checkpoint must be what a Headrace pipeline's checkpoint() returned"
        ) from None


_SETTINGS = (
    HINTS
    | set(inspect.signature(Pipeline).parameters)
    | {"py_callback_pickler", "enable_conditionals"}
)


@overload
def pipeline_def(fn: Callable[..., Any], /, **settings: Any) -> Callable[..., Pipeline]: ...
@overload
def pipeline_def(**settings: Any) -> Callable[[Callable[..., Any]], Callable[..., Pipeline]]: ...
def pipeline_def(fn: Callable[..., Any] | None = None, /, **settings: Any) -> Any:
    """Turns a function that returns operators' outputs into one that returns a `Pipeline`.

    `Pipeline`'s arguments can be given here and, unless the function has a parameter of the same
    name, in each call.
    """
    if fn is None:
        return lambda function: pipeline_def(function, **settings)
    own = inspect.signature(fn).parameters

    @functools.wraps(fn)
    def create(*args: Any, **kwargs: Any) -> Pipeline:
        overrides = {name for name in kwargs if name in _SETTINGS and name not in own}
        arguments = settings | {name: kwargs.pop(name) for name in overrides}
        graph = conditionals.convert(fn) if arguments.pop("enable_conditionals", False) else fn
        pipeline = Pipeline(**arguments)
        pipeline._define(lambda: graph(*args, **kwargs))
        return pipeline

    return create
