"""Gives damaged input to each parser of the readers.

A target takes a random generator and a scratch folder, makes one input, and asserts that it is
refused with a ValueError or read as an independent parser reads it. It returns whether it was read.
"""

import contextlib
import functools
import io
import json
import random
import tarfile
import warnings

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from google.protobuf import descriptor_pb2, descriptor_pool, message, message_factory

from headrace import PipelineError, fn, tfrecord
from headrace.formats import file_lists, npy, tars, tfrecords
from headrace.kernels import examples
from support.data_files import coco_document, example, framed, write_coco, write_tar
from support.pipelines import one_epoch

_TELLING = b"\0\1\x7f\x80\xff\n\x08\x0a\x0d\x12\x1a 019-.,;\"'/\\xLK"


def mutated(rng, data):
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 2, 4])):
        at, size, kind = rng.randrange(len(data) + 1), rng.choice([1, 1, 2, 9]), rng.random()
        new = bytes(rng.choices(_TELLING, k=size)) if rng.random() < 0.7 else rng.randbytes(size)
        if kind < 0.7:
            data[at : at + size] = new
        elif kind < 0.95:
            data[at : at + size] = rng.choice([b"", new + data[at : at + size]])
        else:
            del data[at:]
    return bytes(data)


def _unless_refused(parse, *arguments):
    try:
        return parse(*arguments)
    except ValueError as error:
        if type(error) is not ValueError:  # such as a UnicodeError, which names no cause
            raise
        return None


@functools.cache
def _example_class():
    """tf.train.Example, for Google's own parser. Its map is the list that it is stored as."""
    field = descriptor_pb2.FieldDescriptorProto
    one, many = field.LABEL_OPTIONAL, field.LABEL_REPEATED
    layouts = {
        "Strings": [(many, field.TYPE_BYTES)],
        "Floats": [(many, field.TYPE_FLOAT)],
        "Integers": [(many, field.TYPE_INT64)],
        "Feature": [(many, "Strings"), (many, "Floats"), (many, "Integers")],
        "Entry": [(one, field.TYPE_BYTES), (one, "Feature")],
        "Features": [(many, "Entry")],
        "Example": [(one, "Features")],
    }
    file = descriptor_pb2.FileDescriptorProto(name="example.proto", syntax="proto3")
    for name, fields in layouts.items():
        kind = file.message_type.add(name=name)
        for number, (label, of) in enumerate(fields, 1):
            what = {"type_name": of} if isinstance(of, str) else {"type": of}
            kind.field.add(name=f"f{number}", number=number, label=label, **what)
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Example"))


_EXAMPLE = example(s=[b"one", b"two"], f=[0.5, 2.0], i=[1, -2, 300], x=b"other")


def examples_target(rng, folder):
    """The checksums are right, so that the damage reaches the parser."""
    record = mutated(rng, _EXAMPLE)
    data, names = (np.frombuffer(bytearray(text), np.uint8) for text in (framed(record), b"sfi"))
    found, verdict = examples.Found.table(3), np.empty(1, np.int64)
    examples.find_features(
        1, data, np.array([0, len(data)]), names, np.arange(4), found[None], verdict
    )
    try:
        entries = _example_class().FromString(record).f1.f1
    except message.DecodeError:
        entries = None
    if verdict[0] != examples.GOOD:
        return False
    for column, name in enumerate(names.tobytes()):
        kind, count, start, stop = found[column].tolist()
        values = np.zeros(count, np.float32 if kind == examples.FLOATS else np.int64)
        if kind in (examples.FLOATS, examples.INTEGERS):
            own = found[column : column + 1]
            examples.unpack_numbers(data, own, values.view(np.uint8), np.zeros(1, np.int64))
        if entries is None:  # the damage is in a feature that we pass over
            continue
        features = [entry.f2 for entry in entries if entry.f1 == bytes([name])]
        if kind == examples.ABSENT:
            assert not (features and features[-1].ListFields())
            continue
        theirs = list(getattr(features[-1], f"f{kind}")[-1].f1)
        assert count == len(theirs)
        if kind != examples.STRINGS:
            np.testing.assert_array_equal(values, theirs)
        elif count:
            assert data[start:stop].tobytes() == theirs[-1]
    return True


def tfrecord_target(rng, folder):
    """What is delivered from a damaged file is never damaged."""
    texts = [b"first", b"", b"third"]
    whole = b"".join(framed(example(s=text)) for text in texts)
    (folder / "a.rec").write_bytes(mutated(rng, whole) if rng.random() < 0.9 else whole)
    index = b"0 34\n34 29\n63 34\n"
    (folder / "a.idx").write_bytes(rng.choice([index, mutated(rng, index)]))
    arguments = {
        "path": folder / "a.rec",
        "index_path": folder / "a.idx",
        "features": {"s": tfrecord.FixedLenFeature((), tfrecord.string)},
    }
    data = (folder / "a.rec").read_bytes()
    if scanned := _unless_refused(tfrecords.scan_tfrecord, io.BytesIO(data), len(data), int):
        assert scanned["sizes"].sum() == len(data)
    found = _epoch(lambda: fn.readers.tfrecord(**arguments)["s"], "record")
    assert not found or {sample.tobytes() for sample in found[0]} <= set(texts)
    return bool(found)


def _epoch(graph, blamed):
    """A failed batch must be put down to the data, not be some exception of ours."""
    try:
        return _unless_refused(one_epoch, graph)
    except PipelineError as error:
        if blamed not in str(error).partition(" failed")[2]:
            raise
        return None


@functools.cache
def _archive(kind, folder):
    members = [("a.jpg", b"1"), (f"{'d' * 120}/b.jpg", b"22"), ("é.cls", b"")]
    return write_tar(folder / "a.tar", members, format=kind).read_bytes().rstrip(b"\0")


def tar_target(rng, folder):
    kind = rng.choice([tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
    data = bytearray(_archive(kind, folder) + bytes(2048))
    at = 512 * rng.randrange(len(data) // 512 - 2)
    start, stop = rng.choice([(0, 30), (124, 136), (156, 158), (257, 265), (345, 350)])
    part = mutated(rng, data[at + start : at + stop])
    was_header = tars.is_header(data[at : at + 512])
    data[at + start : at + stop] = part.ljust(stop - start, b"\0")[: stop - start]
    if was_header and rng.random() < 0.9:
        data[at + 148 : at + 156] = b" " * 8
        data[at + 148 : at + 155] = b"%06o\0" % sum(data[at : at + 512])
    index = _unless_refused(tars.scan_tar, io.BytesIO(data), len(data), int)
    if index is None:
        return False
    ours = {(start, size) for *_, start, size in index["members"].tolist() if size > 0}
    assert all(start >= 512 and start + size <= len(data) for start, size in ours)
    with contextlib.suppress(tarfile.TarError, UnicodeError):
        archive = tarfile.TarFile(fileobj=io.BytesIO(data), ignore_zeros=True)
        assert ours <= {(member.offset_data, member.size) for member in archive}
    return True


def tar_index_target(rng, folder):
    text = b"v1.2 2\njpg 512 11 a b.jpg cls 1536 1 a b.cls\njpg 2560 7 d/c.jpg\n"
    index = _unless_refused(tars.read_dali_index, mutated(rng, text), "a.tar", 4096)
    for *_, start, size in index["members"].tolist() if index else []:
        assert 512 <= start <= start + size <= 4096
    return bool(index)


def npy_target(rng, folder):
    stream = io.BytesIO()
    np.save(stream, np.arange(6, dtype=rng.choice(["<i2", ">f4"])).reshape(2, 3).T)
    data = mutated(rng, stream.getvalue())
    (folder / "a.npy").write_bytes(data)
    found = _epoch(lambda: fn.readers.numpy(files=folder / "a.npy"), "a.npy")
    if found:
        assert npy.parse_header(data).stop <= len(data)
        with warnings.catch_warnings(action="ignore"):
            try:
                theirs = np.load(io.BytesIO(data))
            except Exception:  # NumPy also minds damage to the header's padding
                return True
        np.testing.assert_array_equal(found[0][0], theirs)
    return bool(found)


def file_list_target(rng, folder):
    """A blank first line takes a list off the fast path, which must change nothing."""

    def parse(text):
        paths, labels, _ = file_lists.read_file_list(io.BytesIO(text), "list", "/data", bool)
        return list(zip(paths, labels.tolist(), strict=True))

    text = mutated(rng, rng.choice([b"a/1.jpg 0\nb.png,-12\n", b'name;label\r\n"a b.jpg";"3"\r\n']))
    found = _unless_refused(parse, text)
    assert found == _unless_refused(parse, b"\n" + text)
    return bool(found)


def coco_target(rng, folder):
    document = coco_document(2)
    arguments = write_coco(folder, document)
    parent, key = {"": document}, ""
    while isinstance(parent[key], dict | list) and (key == "" or rng.random() < 0.85):
        parent = parent[key]
        key = rng.choice(list(parent) if isinstance(parent, dict) else range(len(parent)))
    parent[key] = rng.choice(
        [
            None,
            True,
            -1,
            0,
            4,
            1.5,
            1e39,
            10**400,
            float("inf"),
            "",
            "7",
            "²",
            "\0",
            "\ud800",
            [],
            [[]],
            {},
        ]
    )
    if rng.random() < 0.2:
        del parent[key]
    text = json.dumps(document).encode()
    path = folder / f"{rng.getrandbits(64)}.json"
    path.write_bytes(mutated(rng, text) if rng.random() < 0.2 else text)
    options = {"annotations_file": path, "polygon_masks": True, "ratio": True, "image_ids": True}
    found = _epoch(lambda: fn.readers.coco(**arguments | options), str(folder))
    path.unlink()
    for _, boxes, labels, polygons, vertices, _ in zip(*found or [], strict=True):
        assert len(boxes) == len(labels) > polygons[:, 0].max(initial=-1)
        assert polygons[:, 1:].max(initial=0) == len(vertices)
        assert np.isfinite(boxes).all() and np.isfinite(vertices).all()  # noqa: PT018
    return bool(found)


def parquet_target(rng, folder):
    """PyArrow parses the file, but what it makes of damage decides where we copy from."""
    stream, path = io.BytesIO(), folder / f"{rng.getrandbits(64)}.parquet"
    table = pa.table({"b": [b"a", b"bc", b""], "l": [[[1, 2]], [], [[3, 4], [5, 6]]]})
    pq.write_table(table, stream, compression=None, store_schema=False, write_statistics=False)
    path.write_bytes(mutated(rng, stream.getvalue()))
    found = _epoch(lambda: fn.readers.parquet(path, ["b", "l"]), str(path))
    with contextlib.suppress(pa.ArrowException, OSError):
        if found:
            theirs = pq.ParquetFile(path).read()
            assert [sample.tobytes() for sample in found[0]] == theirs["b"].to_pylist()
            assert [sample.tolist() for sample in found[1]] == theirs["l"].to_pylist()
    path.unlink()
    return bool(found)


TARGETS = {name[: -len("_target")]: f for name, f in globals().items() if name.endswith("_target")}


def fuzz(name, seeds, folder):
    """How many of the inputs were read."""
    read = 0
    for seed in seeds:
        try:
            read += TARGETS[name](random.Random(seed), folder)
        except Exception as error:
            error.add_note(f"The {name} target failed with seed {seed}.")
            raise
    return read
