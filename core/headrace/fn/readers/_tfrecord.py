"""Reads `tf.train.Example`s from TFRecord files."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from headrace.fn.readers._reader import (
    OneOrMore,
    ReaderCall,
    Records,
    gathered,
    outputs_of,
    strings,
)
from headrace.formats.tfrecords import read_dali_index, scan_tfrecord
from headrace.graph.node import DataNode, Spec
from headrace.kernels import examples
from headrace.memory.batch import Batch, Table, offsets_of, same_shapes
from headrace.runtime.run import Run
from headrace.storage.access import Access
from headrace.storage.archives import Archives, owners_of
from headrace.storage.file_table import Ranges, refuse_large, refuse_samples
from headrace.storage.indexes import Index
from headrace.tfrecord import Feature, float32, int64, string

_KINDS = {string: examples.STRINGS, float32: examples.FLOATS, int64: examples.INTEGERS}
_KIND_NAMES = {kind: member.name for member, kind in _KINDS.items()}
_VERDICTS = {
    examples.BAD_LENGTH: "the record's header is damaged, or the index is not this file's",
    examples.BAD_CHECKSUM: "the record is damaged: its checksum is wrong",
    examples.NOT_AN_EXAMPLE: "the record is not a tf.train.Example",
}


def _checked(name: str, feature: Feature, found: Any, source: Callable[[int], str]) -> Any:
    """Which records lack the feature. Those that have it must have it as described."""
    kinds, counts = found["kind"], found["count"]
    row = math.prod(extent for extent in feature.shape if extent)
    ragged = feature.type is not string and feature.shape[:1] == (None,)
    absent = (kinds == examples.ABSENT) | (ragged & (counts == 0))
    fits = (kinds == _KINDS[feature.type]) & (counts % row == 0 if ragged else counts == row)

    def why(sample: int) -> str:
        if absent[sample]:
            return f"the record has no feature {name!r}, and there is no default_value"
        return (
            f"the feature {name!r} has {counts[sample]} {_KIND_NAMES[kinds[sample]]} value(s), not "
            f"{'a multiple of ' * ragged}{row} {feature.type.name}"
        )

    refuse_samples(~fits if feature.default is None else ~(fits | absent), why, source)
    return absent


def _output(run: Run, output: int, feature: Feature, data: Any, found: Any, absent: Any) -> Batch:
    default, dtype = np.empty(0) if feature.default is None else feature.default, feature.dtype
    if feature.type is string:
        sizes = np.where(absent, len(default), found["stop"] - found["start"])
        addresses = np.where(absent, default.ctypes.data, data.ctypes.data + found["start"])
        return gathered(run, addresses, sizes[:, None], dtype, output)
    shapes = same_shapes(len(found), tuple(extent or 1 for extent in feature.shape))
    if feature.shape[:1] == (None,):
        shapes[:, 0] = found["count"] // shapes[0].prod()
    batch = run.allocate(shapes, dtype, output=output)
    examples.unpack_numbers(
        data, found, batch.flat().view(np.uint8), batch.offsets * dtype.itemsize
    )
    if len(default) and absent.any():
        batch.flat().reshape(len(found), -1)[absent] = default
    return batch


class _Examples:
    def __init__(
        self, archives: Archives, indexes: list[Index], features: dict[str, Feature]
    ) -> None:
        self._archives, self._features = archives, list(features.items())
        self._firsts = offsets_of(np.array([len(index["starts"]) for index in indexes]))
        self._starts = np.concatenate([index["starts"] for index in indexes])
        self.sizes = np.concatenate([index["sizes"] for index in indexes])
        names = [name.encode() for name in features]
        self._names = np.frombuffer(bytearray(b"".join(names)), np.uint8)
        self._name_ends = offsets_of(np.array([len(name) for name in names]))

    def read(self, run: Run, indices: Table) -> tuple[Batch, ...]:
        files, sizes = owners_of(self._firsts, indices), self.sizes[indices]

        def source(sample: int) -> str:
            file = files[sample]
            return f"{self._archives.paths[file]}, record {indices[sample] - self._firsts[file]}"

        refuse_large(sizes, self._archives.table.limit, source)
        offsets, verdicts = offsets_of(sizes), np.empty_like(indices)
        data = run.scratch.empty(int(offsets[-1]), np.uint8)
        found = examples.Found.table(len(indices) * len(self._features)).reshape(len(indices), -1)

        def parse(threads: int, a: int, b: int) -> None:
            names = self._names, self._name_ends
            ends = offsets[a : b + 1]
            examples.find_features(threads, data, ends, *names, found[a:b], verdicts[a:b])

        ranges = Ranges(files, self._starts[indices], sizes, data.ctypes.data + offsets[:-1])
        self._archives.read(run, ranges, parse)
        refuse_samples(verdicts, lambda sample: _VERDICTS[verdicts[sample]], source)

        def take(output: int) -> Batch:
            (name, feature), column = self._features[output], found[:, output].copy()
            return _output(
                run, output, feature, data, column, _checked(name, feature, column, source)
            )

        return outputs_of(run, take, source)


def tfrecord(
    *,
    path: OneOrMore,
    features: Mapping[str, Feature],
    index_path: OneOrMore | None = None,
    **options: Any,
) -> dict[str, DataNode]:
    """Reads the `tf.train.Example`s of uncompressed TFRecord files, and verifies their checksums.

    `features` maps names to `tfrecord.FixedLenFeature` or `tfrecord.VarLenFeature`, and the result
    has an output for each name. `path` may hold globs and brace ranges. The files are indexed once,
    unless `index_path` gives one of DALI's index files for each.

    It also takes the arguments of all `readers`.
    """
    with ReaderCall("tfrecord", options) as call:
        paths = strings("path", path)
        index_paths = None if index_path is None else strings("index_path", index_path)
        described = dict(features) if isinstance(features, Mapping) else {}
        if not described or not all(
            isinstance(name, str) and isinstance(feature, Feature)
            for name, feature in described.items()
        ):
            raise TypeError("features must map names to the features of headrace.tfrecord")

        def load(access: Access) -> Records:
            def parse(text: bytes, file: int) -> Index:
                return read_dali_index(text, archives.paths[file], archives.stamps[file].size)

            archives = Archives(access, paths)
            if index_paths is None:
                indexes = archives.scan("tfrecord", scan_tfrecord)
            else:
                indexes = archives.read_indexes(index_paths, parse)
            found = _Examples(archives, indexes, described)
            digest = archives.paths.digest(found.sizes)
            return Records(len(found.sizes), digest, found.read, archives.remote)

        specs = [Spec(feature.dtype, feature.shape, "") for feature in described.values()]
        return dict(zip(described, call.add_reader(load, specs), strict=True))
