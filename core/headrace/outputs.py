"""A pipeline's outputs: their structure, and what the user has declared about them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from headrace import tensors, types
from headrace.fn._external import per_output
from headrace.graph.node import DataNode, Spec
from headrace.runtime.executor import Result


class Outputs:
    def __init__(self, given: Sequence[Any], dtype: Any, ndim: Any, layout: Any) -> None:
        self._keys: list[Any] | None = None
        if len(given) == 1 and isinstance(given[0], Mapping):
            self._keys, given = list(given[0]), list(given[0].values())
        if not given or any(value is None for value in given):
            raise TypeError("a pipeline needs outputs; does its function return them?")
        self.nodes = tuple(self._node(index, value) for index, value in enumerate(given))
        self._declared = {
            name: per_output(name, value, len(given))
            for name, value in [
                ("output_dtype", dtype),
                ("output_ndim", ndim),
                ("output_layout", layout),
            ]
            if value is not None
        }
        self._check([node.spec for node in self.nodes])

    @staticmethod
    def _node(index: int, value: Any) -> DataNode:
        if isinstance(value, DataNode):
            return value
        items = value.values() if isinstance(value, Mapping) else value
        if isinstance(value, Mapping | list | tuple) and any(
            isinstance(v, DataNode) for v in items
        ):
            raise TypeError(
                f"output {index} is itself several outputs; return a flat tuple or dict"
            )
        return types.Constant(value)

    def arrange(self, values: Sequence[Any]) -> Any:
        return tuple(values) if self._keys is None else dict(zip(self._keys, values, strict=True))

    def deliver(self, result: Result, cuda_stream: Any = None) -> Any:
        if self._declared:
            self._check(
                [Spec(b.dtype, (None,) * b.shapes.shape[1], b.layout) for b in result.outputs]
            )
        batches = [
            tensors.deliver(batch, result.real_samples, node)
            for batch, node in zip(result.outputs, self.nodes, strict=True)
        ]
        for batch in batches if cuda_stream is not None else ():
            batch.order_on(cuda_stream)
        return self.arrange(batches)

    def _check(self, specs: Sequence[Spec]) -> None:
        for name, declared in self._declared.items():
            for index, (wanted, spec) in enumerate(zip(declared, specs, strict=True)):
                found = {
                    "output_dtype": spec.dtype,
                    "output_ndim": None if spec.shape is None else len(spec.shape),
                    "output_layout": spec.layout,
                }[name]
                if wanted is not None and name == "output_dtype":
                    wanted = types.to_numpy_type(wanted)
                if wanted is not None and found is not None and wanted != found:
                    raise ValueError(f"{name} says {wanted}, but output {index} has {found}")


@dataclass(frozen=True)
class EarlyDelivery:
    """A value, so that an epoch can take over the batches that the one before has started."""

    outputs: Outputs
    receiver: Callable[[Any], Any]

    def __call__(self, result: Result) -> Any:
        return self.receiver(self.outputs.deliver(result))
