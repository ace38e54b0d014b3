"""Times the train recipe from loose files, archives and S3, and the start-up of long file lists.

Each case runs in a process of its own. S3 is a bare server on the loopback interface, which delays
each request. It has the cores that --threads leaves over, or else it shares the pipeline's.
"""

import argparse
import io
import itertools
import os
import resource
import shutil
import sys
import tarfile
import tempfile
import time
from pathlib import Path

import numba
import numpy as np
import psutil
from bare_s3 import s3_server
from loaders import MEAN, SIZE, STD
from recipes import consume, in_new_process, replicate

from headrace.kernels.crc import masked_crc

sys.path.insert(0, str(Path(__file__).parents[2] / "tests"))
from support.data_files import example

SHARDS = 8
LOCAL = ["loose files", "TFRecord", "tar", "Parquet", "NumPy files"]
REMOTE = ["tar on S3, cached", "tar on S3, in order", "tar on S3", "loose files on S3"]


@numba.njit
def checksum(data):
    return masked_crc(data, 0, len(data))


def framed(record):
    parts = len(record).to_bytes(8, "little"), record
    return b"".join(p + checksum(np.frombuffer(p, np.uint8)).to_bytes(4, "little") for p in parts)


def pack(root, sources):
    """Writes the loose files again as shards of each format."""
    paths = sorted(root.glob("loose/*/*"))
    (root / "data").mkdir()
    for shard in range(SHARDS):
        images = [path.read_bytes() for path in paths[shard::SHARDS]]
        labels = [int(path.parent.name.removeprefix("class")) for path in paths[shard::SHARDS]]
        with (
            open(root / f"data/{shard}.tfrecord", "wb") as records,
            tarfile.open(root / f"data/{shard}.tar", "w") as archive,
        ):
            for number, (image, label) in enumerate(zip(images, labels, strict=True)):
                records.write(framed(example(image=[image], label=[label])))
                for extension, content in (("jpg", image), ("cls", label.to_bytes(4, "little"))):
                    member = tarfile.TarInfo(f"{number}.{extension}")
                    member.size = len(content)
                    archive.addfile(member, io.BytesIO(content))
        for number, image in enumerate(images if "NumPy files" in sources else ()):
            np.save(root / f"data/{shard}-{number}.npy", np.frombuffer(image, np.uint8))
        if "Parquet" in sources:
            import pyarrow.parquet

            table = pyarrow.table({"image": images, "label": [[label] for label in labels]})
            pyarrow.parquet.write_table(table, root / f"data/{shard}.parquet", row_group_size=100)


def read(source, case):
    from headrace import fn, tfrecord, types

    shards, options = f"data/{{0..{SHARDS - 1}}}", {"random_shuffle": "in order" not in source}
    if source == "loose files":
        return fn.readers.file(file_root=case.root / "loose", **options)
    if source == "loose files on S3":
        urls = [f"s3://{path.relative_to(case.root)}" for path in case.root.glob("loose/*/*")]
        return fn.readers.file(files=urls, storage_options=case.s3, **options)
    if source == "Parquet":
        return fn.readers.parquet(f"{case.root}/{shards}.parquet", ["image", "label"], **options)
    if source == "NumPy files":
        files = fn.readers.numpy(file_root=case.root / "data", file_filter="*.npy", **options)
        return files, types.Constant(np.zeros(1, np.int32))
    if source == "TFRecord":
        features = {
            "image": tfrecord.FixedLenFeature((), tfrecord.string),
            "label": tfrecord.FixedLenFeature([1], tfrecord.int64),
        }
        path = f"{case.root}/{shards}.tfrecord"
        return fn.readers.tfrecord(path=path, features=features, **options).values()
    if "cached" in source:
        options |= {"cache_bytes": 1 << 40, "cache_dir": case.root / "blocks"}
    return fn.readers.webdataset(
        paths=f"s3://{shards}.tar" if "S3" in source else f"{case.root}/{shards}.tar",
        ext=["jpg", "cls"],
        dtypes=[types.UINT8, types.INT32],
        storage_options=case.s3,
        **options,
    )


def rates(source, case):
    """Images per second in the first epoch, which starts with an empty cache, and in later ones."""
    os.sched_setaffinity(0, case.cores[: case.threads])
    from headrace import fn, pipeline_def, types

    @pipeline_def(batch_size=case.batch, num_threads=case.threads, seed=0)
    def train():
        files, labels = read(source, case)
        images = fn.decoders.image_random_crop(files, device="mixed" if case.gpu else "cpu")
        images = fn.resize(images, size=[SIZE, SIZE])
        images = fn.crop_mirror_normalize(images, mirror=fn.random.coin_flip(), mean=MEAN, std=STD)
        return images, fn.cast(labels[0], dtype=types.INT64)

    with train() as pipe:
        pipe.peek()  # indexes and compiles
        shutil.rmtree(case.root / "blocks", ignore_errors=True)
        batches = (images for _ in itertools.count() for images, _ in pipe)
        first, later = consume(batches, float("inf"), case.images), consume(batches, case.seconds)
    return first[0] / first[1], later[0] / later[1]


def compare_sources(case):
    replicate(case.folder, case.root / "loose", case.images)
    sources = [LOCAL[0], *(source for source in case.sources if source in LOCAL or not case.gpu)]
    in_new_process(pack, case.root, sources)
    print("| source | first epoch, images/s | later epochs | of loose files' rate |")
    print("|---|---|---|---|", flush=True)
    case.cores = sorted(os.sched_getaffinity(0))
    spare = case.cores[case.threads :] or case.cores
    with s3_server(case.root, case.delay / 1000, spare) as case.s3:
        rounds = [[in_new_process(rates, s, case) for s in sources] for _ in range(case.rounds)]
    rates_by_round = np.array(rounds)
    medians = np.median([rates_by_round, rates_by_round / rates_by_round[:, :1]], axis=1)
    for source, (first, later), shares in zip(sources, *medians, strict=True):
        print(f"| {source} | {first:,.0f} | {later:,.0f} | {shares[0]:.0%}, {shares[1]:.0%} |")


def start_up(path):
    """Seconds to open the list, and the bytes that this takes for good and at most."""
    from headrace import fn, pipeline_def

    pipe = pipeline_def(
        lambda: fn.readers.file(file_list=path, random_shuffle=True), batch_size=1
    )()
    before, start = psutil.Process().memory_info().rss, time.perf_counter()
    pipe.build()
    seconds, peak = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return seconds, psutil.Process().memory_info().rss - before, peak * 1024 - before


def compare_lists(case):
    print("\n| files in the list | start-up, s | µs per file | bytes per file | at the peak |")
    print("|---|---|---|---|---|")
    for count in case.lists:
        with open(case.root / "list.txt", "w") as file:
            for number in range(count):  # named as in ImageNet
                label = number // 650
                file.write(f"n{label:08}/n{label:08}_{number % 99_991}.JPEG {label}\n")
        seconds, held, peak = in_new_process(start_up, case.root / "list.txt")
        figures = f"{seconds / count * 1e6:.2f} | {held / count:.0f} | {peak / count:.0f}"
        print(f"| {count:,} | {seconds:.1f} | {figures} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", help="of images; without it, only the lists are timed")
    parser.add_argument("--gpu", action="store_true", help="decode there, from local sources only")
    others = LOCAL[1:] + REMOTE
    parser.add_argument("--sources", nargs="+", choices=others, default=others)
    parser.add_argument("--batch", type=int, default=64)
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--images", type=int, default=8192, help="how many files to make")
    parser.add_argument("--delay", type=float, default=30, help="of each S3 request, in ms")
    parser.add_argument("--seconds", type=float, default=4)
    parser.add_argument("--rounds", type=int, default=3, help="sources take turns; medians count")
    parser.add_argument("--lists", nargs="*", type=int, default=[1_400_000, 14_000_000])
    case = parser.parse_args()
    # So that the S3 client looks for no other address.
    os.environ |= {"AWS_EC2_METADATA_DISABLED": "true", "no_proxy": "127.0.0.1"}
    os.environ |= {"HEADRACE_REQUIRE_GPU": "1"} if case.gpu else {"CUDA_VISIBLE_DEVICES": ""}
    with tempfile.TemporaryDirectory() as root:
        case.root = Path(root)
        os.environ |= {"HEADRACE_CACHE_DIR": root}
        if case.folder:
            (case.root / "loose").mkdir()
            compare_sources(case)
        if case.lists:
            compare_lists(case)


if __name__ == "__main__":
    main()
