"""Looks through `Subset` and `ConcatDataset` for datasets that can be served a batch at a time."""

import sys
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils.data import ConcatDataset, Subset, TensorDataset

from headrace import Pipeline, fn, types
from headrace.fn.planned import FileTable
from headrace_torch.lowering import NotLowered
from headrace_torch.lowering.recipe import Array
from headrace_torch.lowering.transforms import lower_transform

# No batch is larger. A batch sampler does not say how large its batches are.
_ANY_BATCH_SIZE = 1 << 24
_V1 = "torchvision.transforms.transforms"


def _unwrap(dataset: Any) -> tuple[list[Any], Array | None]:
    """The datasets inside, and where each sample lies in them, laid end to end. None: in place."""
    if type(dataset) is Subset:
        leaves, places = _unwrap(dataset.dataset)
        indices = np.asarray(dataset.indices)
        size = len(dataset.dataset)  # type: ignore[arg-type]
        if indices.ndim != 1 or indices.dtype.kind not in "iu" or not len(indices):
            raise NotLowered("a Subset's indices are not a list of integers")
        if not -size <= indices.min() <= indices.max() < size:
            raise NotLowered("a Subset's indices are out of range")
        return leaves, indices.astype(np.int64) % size if places is None else places[indices]
    if type(dataset) is not ConcatDataset:
        return [dataset], None
    leaves, parts = [], []
    for part in dataset.datasets:
        inner, places = _unwrap(part)
        own = np.arange(len(part)) if places is None else places  # type: ignore[arg-type]
        parts.append(own + sum(map(len, leaves)))
        leaves += inner
    return leaves, np.concatenate(parts)


def as_indices(batch: Any) -> Array:
    indices = np.asarray(batch if isinstance(batch, list | np.ndarray | torch.Tensor) else [*batch])
    if indices.dtype.kind not in "iu" or indices.ndim != 1:
        raise TypeError(f"a batch's indices must be integers, not {batch!r}")
    return indices


class Tensors(NamedTuple):
    tensors: tuple[torch.Tensor, ...]
    places: Array | None

    def gather(self, batch: Any) -> list[torch.Tensor]:
        indices = as_indices(batch)
        indices = (
            indices.astype(np.int64, copy=False) if self.places is None else self.places[indices]
        )
        rows = torch.from_numpy(indices)
        if indices.min() < 0 or not all(tensor.is_cpu for tensor in self.tensors):
            return [tensor[rows] for tensor in self.tensors]
        return [tensor.index_select(0, rows) for tensor in self.tensors]


class Images(NamedTuple):
    files: FileTable
    labels: Array
    places: Array
    transform: Any

    def pipeline(self, device: torch.device | None, seed: int, batch_size: int | None) -> Pipeline:
        """Fed with `places` as "index", it gives the images and their labels."""
        gpu = device is not None and device.type == "cuda"
        index = device.index if device is not None and gpu else types.CPU_ONLY_DEVICE_ID
        with Pipeline(batch_size or _ANY_BATCH_SIZE, device_id=index, seed=seed) as pipeline:
            places = fn.external_source(name="index")
            encoded = fn.planned.read(self.files, places)
            images = fn.planned.decode(encoded, device="mixed" if gpu else "cpu")
            labels = fn.planned.look_up(self.labels, places, device="gpu" if gpu else "cpu")
            pipeline.set_outputs(lower_transform(images, self.transform), labels)
        return pipeline


class Lowering:
    """Asked anew each epoch, since programs change their transforms and samples between epochs."""

    def __init__(self) -> None:
        self._samples: list[Any] = []
        self._table: tuple[FileTable, Array] | None = None

    def of(self, dataset: Any) -> Tensors | Images:
        leaves, places = _unwrap(dataset)
        if len(leaves) == 1 and type(leaves[0]) is TensorDataset:
            tensors = leaves[0].tensors
            if all(type(t) is torch.Tensor and t.layout == torch.strided for t in tensors):
                return Tensors(tensors, places)
        transform = _common_transform(leaves)
        samples = [sample for leaf in leaves for sample in leaf.samples]
        if self._table is None or samples != self._samples:
            self._samples, self._table = samples, _table(samples)
        return Images(
            *self._table, np.arange(len(samples)) if places is None else places, transform
        )


def _common_transform(leaves: list[Any]) -> Any:
    folder: Any = sys.modules.get("torchvision.datasets.folder")
    for leaf in leaves:
        if folder is None or type(leaf) is not folder.ImageFolder:
            raise NotLowered(
                f"{type(leaf).__name__} is not exactly an ImageFolder or a TensorDataset"
            )
        pillow = sys.modules["torchvision"].get_image_backend() == "PIL"
        if not (
            leaf.loader is folder.pil_loader or (leaf.loader is folder.default_loader and pillow)
        ):
            raise NotLowered("the ImageFolder has a loader of its own")
        if leaf.target_transform is not None:
            raise NotLowered("the ImageFolder has a target_transform")
    if any(_settings(leaf.transform) != _settings(leaves[0].transform) for leaf in leaves[1:]):
        raise NotLowered("the ImageFolders have different transforms")
    return leaves[0].transform


def _settings(value: Any) -> Any:
    """Something that is equal for transforms that do the same."""
    if isinstance(value, torch.Tensor | np.ndarray):
        return value.tolist()
    if isinstance(value, list | tuple):
        return [*map(_settings, value)]
    if isinstance(value, dict):
        return {key: _settings(item) for key, item in value.items()}
    if isinstance(value, torch.nn.Module) or type(value).__module__ == _V1:
        return type(value), _settings(vars(value))
    return value


def _table(samples: list[Any]) -> tuple[FileTable, Array]:
    if not samples or not all(type(label) is int for _, label in samples):
        raise NotLowered("the ImageFolder's labels are not all plain integers")
    return FileTable(path for path, _ in samples), np.array(
        [label for _, label in samples], np.int64
    )
