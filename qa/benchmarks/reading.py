"""Times each reader alone, shuffled, beside DALI, on three sizes of sample in the page cache."""

import argparse
import io
import itertools
import json
import os
import statistics
import tarfile
import tempfile
from pathlib import Path

import numpy as np
from recipes import consume, in_new_process

# The side of a square sample of bytes, how many there are, and the batch size.
SIZES = {"1 kB": (32, 32_768, 256), "100 kB": (320, 4096, 64), "4 MB": (2048, 96, 4)}


def write(root, side, count):
    """The same bytes in every format, with the indexes that DALI needs."""
    import pyarrow.parquet
    import tensorflow as tf

    values = np.random.default_rng(0).integers(0, 256, (count, side, side), np.uint8)
    np.save(root / "all.npy", values)
    table = pyarrow.table({"image": [row.tobytes() for row in values], "label": range(count)})
    pyarrow.parquet.write_table(table, root / "all.parquet", row_group_size=100)
    for folder in "files/0", "arrays":
        (root / folder).mkdir(parents=True)
    train, record_lines, tar_lines, at = tf.train, [], [f"v1.2 {count}"], 0
    with (
        tf.io.TFRecordWriter(f"{root}/all.tfrecord") as records,
        tarfile.open(root / "all.tar", "w") as archive,
    ):
        for number, row in enumerate(values):
            (root / f"files/0/{number}.jpg").write_bytes(content := row.tobytes())
            np.save(root / f"arrays/{number}.npy", row)
            features = {
                "image": train.Feature(bytes_list=train.BytesList(value=[content])),
                "label": train.Feature(int64_list=train.Int64List(value=[number])),
            }
            record = train.Example(features=train.Features(feature=features)).SerializeToString()
            records.write(record)
            record_lines.append(f"{at} {len(record) + 16}")
            at += len(record) + 16
            member = tarfile.TarInfo(f"{number}.jpg")
            member.size = len(content)
            tar_lines.append(
                f"jpg {archive.offset + tarfile.BLOCKSIZE} {member.size} {member.name}"
            )
            archive.addfile(member, io.BytesIO(content))
    (root / "tfrecord.idx").write_text("\n".join([*record_lines, ""]))
    (root / "tar.idx").write_text("\n".join([*tar_lines, ""]))
    images = [{"id": k, "file_name": f"{k}.jpg", "width": 9, "height": 9} for k in range(count)]
    box = {"category_id": 1, "bbox": [1, 2, 3, 4], "iscrowd": 0}
    boxes = [{"id": k, "image_id": k % count, **box} for k in range(7 * count)]
    coco = {"images": images, "annotations": boxes, "categories": [{"id": 1, "name": "a"}]}
    (root / "coco.json").write_text(json.dumps(coco))


def tfrecord(library, root, **options):
    kinds = __import__(f"{library.__name__}.tfrecord", fromlist=["string"])
    features = {
        "image": kinds.FixedLenFeature((), kinds.string, ""),
        "label": kinds.FixedLenFeature([1], kinds.int64, -1),
    }
    options |= {"path": f"{root}/all.tfrecord", "index_path": f"{root}/tfrecord.idx"}
    return tuple(library.fn.readers.tfrecord(features=features, **options).values())


READERS = {
    "file": lambda library, root, **options: library.fn.readers.file(
        file_root=f"{root}/files", **options
    ),
    "tfrecord": tfrecord,
    "webdataset": lambda library, root, **options: library.fn.readers.webdataset(
        paths=f"{root}/all.tar", index_paths=f"{root}/tar.idx", ext=["jpg"], **options
    ),
    "numpy": lambda library, root, **options: library.fn.readers.numpy(
        file_root=f"{root}/arrays", **options
    ),
    "numpy, a region": lambda library, root, **options: library.fn.readers.numpy(
        file_root=f"{root}/arrays", rel_roi_start=[0.25] * 2, rel_roi_end=[0.75] * 2, **options
    ),
    "coco": lambda library, root, **options: library.fn.readers.coco(
        file_root=f"{root}/files/0", annotations_file=f"{root}/coco.json", **options
    ),
    "parquet": lambda library, root, **options: library.fn.readers.parquet(
        f"{root}/all.parquet", ["image", "label"], **options
    ),
    "arrays": lambda library, root, **options: library.fn.readers.arrays(
        np.load(root / "all.npy", mmap_mode="r"), **options
    ),
}
NOT_IN_DALI = ("parquet", "arrays")


def rate(library, reader, root, batch, options):
    def graph():
        outputs = READERS[reader](library, root, random_shuffle=True)
        return tuple(outputs) if isinstance(outputs, list | tuple) else outputs

    settings = {"batch_size": batch, "num_threads": options.threads, "device_id": None, "seed": 0}
    pipe = library.pipeline_def(**settings)(graph)()
    pipe.run()
    batches = (pipe.run()[0] for _ in itertools.count())
    consume(batches, options.seconds)
    samples, seconds = consume(batches, options.seconds)
    return samples / seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--readers", nargs="+", choices=READERS, default=list(READERS))
    parser.add_argument("--sizes", nargs="+", choices=SIZES, default=list(SIZES))
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--seconds", type=float, default=0.5)
    parser.add_argument("--rounds", type=int, default=3, help="libraries take turns; medians count")
    options = parser.parse_args()
    os.environ |= {"CUDA_VISIBLE_DEVICES": "", "TF_CPP_MIN_LOG_LEVEL": "3"}
    import nvidia.dali

    import headrace

    print("| reader | sample | Headrace, samples/s | DALI | ratio |\n|---|---|---|---|---|")
    for size in options.sizes:
        side, count, batch = SIZES[size]
        with tempfile.TemporaryDirectory() as folder:
            os.environ["HEADRACE_CACHE_DIR"] = folder
            in_new_process(write, root := Path(folder), side, count)
            os.sync()
            for reader in options.readers:
                libraries = [headrace] if reader in NOT_IN_DALI else [headrace, nvidia.dali]
                rounds = [
                    [rate(library, reader, root, batch, options) for library in libraries]
                    for _ in range(options.rounds)
                ]
                ours, *theirs = map(statistics.median, zip(*rounds, strict=True))
                figures = "".join(f"{peer:,.0f} | {ours / peer:.2f}" for peer in theirs) or "|"
                print(f"| {reader} | {size} | {ours:,.0f} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
