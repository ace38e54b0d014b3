"""What iterating over a pipeline gives."""

import dataclasses
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from headrace.memory.export import Dense
from headrace.memory.order import HOST, AccessOrder
from headrace.memory.pools import staging_kind
from headrace.runtime.driver import Pass
from headrace.runtime.executor import Result

if TYPE_CHECKING:
    from headrace.pipeline import Pipeline


class Epoch(Iterator[Any]):
    """The batches of one epoch. After an error it can go on, with the batch that follows."""

    def __init__(self, pipeline: "Pipeline", active: Pass, on_host: bool) -> None:
        self._pipeline, self._pass, self._on_host = pipeline, active, on_host
        self.number = active.epoch

    def __next__(self) -> Any:
        result = self._pipeline._driver.next_of(self._pass, self._pipeline._has_input)
        if result is None:
            raise StopIteration
        if result.prepared is not None:
            return result.prepared
        return self._pipeline._defined.deliver(_to_host(result) if self._on_host else result)

    def state_dict(self) -> dict[str, Any]:
        """As the pipeline's, but for this iterator, whatever other iterators have read."""
        return self._pipeline._driver.save(self._pass)


def _to_host(result: Result) -> Result:
    """Queues all the copies on one stream, so that the host waits once."""
    gpu = next((batch.span.gpu for batch in result.outputs if batch.span.gpu), None)
    if gpu is None:
        return result
    order, outputs = AccessOrder(gpu, gpu.borrow_stream(), gpu), []
    try:
        for batch in result.outputs:
            flat = Dense(batch.span, (int(batch.offsets[-1]),), batch.dtype, batch.ready)
            if batch.span.gpu:
                flat = flat.copied(staging_kind(), order)
            else:
                order.wait_for(batch.ready)
            outputs.append(dataclasses.replace(batch, span=flat.span, ready=None))
        HOST.wait(order)
    finally:
        gpu.return_stream(order.stream)
    return result._replace(outputs=outputs)
