"""All the Python sources of one pipeline, which move in step."""

import copy
import math
from collections.abc import Callable
from typing import Any

from headrace.errors import PipelineError
from headrace.graph.node import DataNode, Node
from headrace.graph.plan import Stage
from headrace.memory.span import MemoryKind
from headrace.runtime.order import Cursor, Step
from headrace.runtime.run import Fed, Program, failure
from headrace.sources.base import ExternalSource, Source
from headrace.sources.fed import FedSource, NotFedError
from headrace.sources.intake import Intake
from headrace.sources.pulled import ProcessSource, ThreadSource
from headrace.threads import Threads


class Sources:
    def __init__(self, program: Program, processes: int) -> None:
        self._program, self._processes = program, processes
        prepare_thread = program.gpu.enter_thread if program.gpu else None
        self._thread = Threads(1, "headrace-source", prepare_thread)
        self._sources = {
            stage.nodes[0]: self._start(stage, stage.operator)
            for stage in program.plan.stages
            if isinstance(stage.operator, ExternalSource)
        }

    def __bool__(self) -> bool:
        return bool(self._sources)

    def _start(self, stage: Stage, operator: ExternalSource) -> Source:
        pinned, intakes = {value.index for value in stage.pinned}, []
        for index, spec in enumerate(operator.specs):
            kind = MemoryKind.PINNED if index in pinned else MemoryKind.HOST
            intakes.append(
                Intake(
                    spec,
                    MemoryKind.DEVICE if stage.device == "gpu" else kind,
                    self._program.gpu,
                    self._program.schedule.batch_size,
                    operator.no_copy,
                    operator.stream,
                )
            )
        if operator.puller is None:
            return FedSource(intakes[0], operator.repeat_last, operator.blocking)
        if operator.parallel:
            return ProcessSource(operator.puller, intakes, self._processes)
        return ThreadSource(copy.copy(operator.puller), intakes, self._thread)

    def fed_source(self, which: Any) -> FedSource:
        fed = {node: s for node, s in self._sources.items() if isinstance(s, FedSource)}
        for node, source in fed.items():
            if node is which.node if isinstance(which, DataNode) else node.name == which:
                return source
        names = ", ".join(repr(node.name) for node in fed if node.name) or "none"
        raise ValueError(
            f"{which!r} is not an external_source that this pipeline uses and that can be fed; "
            f"the named ones are: {names}"
        )

    def seek(self, cursor: Cursor) -> None:
        for source in self._sources.values():
            source.seek(cursor)

    def advance(self) -> None:
        for source in self._sources.values():
            source.advance()

    def batches_ready(self) -> float:
        return min([math.inf] + [source.batches_ready() for source in self._sources.values()])

    def at_hand(self, step: Step) -> bool:
        return all(source.at_hand(step) for source in self._sources.values())

    def start(self, step: Step) -> None:
        for source in self._sources.values():
            source.pull(step)

    def pull(self, step: Step) -> Callable[[], tuple[Step, dict[Node, Fed]] | None]:
        """Starts to fetch a step's data. The result waits for it, and resizes the step to fit."""
        pulls = {}
        for node, source in self._sources.items():
            try:
                pulls[node] = source.pull(step)
            except NotFedError:
                raise NotFedError(f"{node} has no data; call feed_input() first") from None

        def wait() -> tuple[Step, dict[Node, Fed]] | None:
            fed = {}
            for node, pull in pulls.items():
                try:
                    data = pull()
                except Exception as error:
                    raise failure(node, error) from error
                if data is None:
                    return None
                fed[node] = data
            return self._fitted(step, fed), fed

        return wait

    def _fitted(self, step: Step, fed: dict[Node, Fed]) -> Step:
        if {len(batch.shapes) for data in fed.values() for batch in data.batches} <= {step.size}:
            return step
        sizes: list[tuple[object, int]]
        sizes = [(node, len(batch)) for node, data in fed.items() for batch in data.batches]
        if self._program.schedule.orders:
            sizes.append(("the reader", step.size))
        if len({size for _, size in sizes}) > 1:
            listed = ", ".join(f"{name} gave {size}" for name, size in sizes)
            raise PipelineError(
                f"the inputs of one batch differ in their number of samples: {listed}"
            )
        return step._replace(size=sizes[0][1], real=min(step.real, sizes[0][1]))

    def close(self, block: bool) -> None:
        for source in self._sources.values():
            source.close(block)
