"""Times the train recipe on inputs that it was not tuned to: beside DALI, or alone with --gpu.

The files are made from FOLDER's photographs. The two libraries take turns, and medians count.
"""

import argparse
import copy
import io
import itertools
import os
import statistics
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from loaders import LOADERS, MEAN, STD
from PIL import Image
from recipes import consume, replicate


def saved(size=None, kind="JPEG", mode="RGB", **options):
    def encode(index, image):
        out, extent = io.BytesIO(), size(index) if callable(size) else size
        (image.resize(extent) if extent else image).convert(mode).save(out, kind, **options)
        return out.getvalue()

    return encode


def seldom_progressive(index, image):
    return saved(quality=85, progressive=index % 32 == 0)(index, image)


# How each file is made, how many different ones there are, and the batch size if it is special.
FILES = {
    "thumbnails": (saved((64, 64), quality=85), 64, None),
    "12-megapixel": (saved((4000, 3000), quality=92), 4, 8),
    "one-huge": (saved(lambda index: None if index else (6000, 4000), quality=90), 128, None),
    "quality-50": (saved(quality=50, subsampling=0), 64, None),
    "quality-100": (saved(quality=100, subsampling=0), 64, None),
    "4:2:0": (saved(quality=85, subsampling=2), 64, None),
    "restart-markers": (saved(quality=85, restart_marker_rows=1), 64, None),
    "progressive": (saved(quality=85, progressive=True), 64, None),
    "some-progressive": (seldom_progressive, 64, None),
    "png": (saved(kind="PNG", compress_level=3), 32, None),
    "png-32x32": (saved((32, 32), "PNG"), 250, 256),
    "cmyk": (saved(mode="CMYK", quality=85), 32, None),
    "webp": (saved(kind="WEBP"), 32, None),
    "bmp": (saved(kind="BMP"), 32, None),
    "tiff": (saved(kind="TIFF", compression="tiff_lzw"), 32, None),
    "batch-1": (saved(quality=90), 64, 1),
    "batch-1024": (saved(quality=90), 64, 1024),
}


def write_files(source, target, encode, count):
    def write(index, path):
        data = encode(index, Image.open(path).convert("RGB"))
        Path(target, f"{index}.{Image.open(io.BytesIO(data)).format.lower()}").write_bytes(data)

    with ThreadPoolExecutor() as pool:
        list(pool.map(write, range(count), sorted(Path(source).iterdir())))


def from_memory(library, case, name):
    """Encoded files, or 32 x 32 images with pad, crop, flip and normalise, from Python."""
    fn, gpu = library.fn, "gpu" if case.gpu else "cpu"
    if name == "32x32":
        batch = np.random.default_rng(0).integers(0, 256, (case.batch, 32, 32, 3), np.uint8)
    else:
        paths = itertools.cycle(sorted(Path(case.source).iterdir()))
        batch = [np.fromfile(next(paths), np.uint8) for _ in range(case.batch)]

    @library.pipeline_def(batch_size=case.batch, num_threads=case.threads, device_id=None)
    def recipe():
        flip, where = fn.random.coin_flip(), {}
        if name == "32x32":
            images = fn.external_source(lambda: batch, layout="HWC", device=gpu)
            padded = {"out_of_bounds_policy": "pad", "fill_values": 0}
            images = fn.crop(images, crop=(40, 40), **padded)
            where = {f"crop_pos_{axis}": fn.random.uniform(range=[0, 1]) for axis in "xy"}
            where["crop"] = 32, 32
        else:
            files = fn.external_source(lambda: batch)
            images = fn.decoders.image_random_crop(files, device="mixed" if case.gpu else "cpu")
            images = fn.resize(images, size=[224, 224])
        return fn.crop_mirror_normalize(images, mirror=flip, mean=MEAN, std=STD, **where)

    pipe = recipe()
    return (pipe.run()[0] for _ in itertools.count())


def rate(open_loader, case):
    batches = open_loader()
    for _ in range(3):
        next(batches)
    consume(batches, case.seconds / 2)
    images, seconds = consume(batches, case.seconds)
    return images / seconds


def loaders_for(name, case):
    if name in FILES:
        names = case.loaders if case.gpu else [*case.loaders, "dali"]
        return [lambda loader=loader: LOADERS[loader](case) for loader in names]
    libraries = ["headrace"] if case.gpu else ["headrace", "nvidia.dali"]
    return [
        lambda library=library: from_memory(__import__(library, fromlist=["fn"]), case, name)
        for library in libraries
    ]


def main():
    names = [*FILES, "external_source", "32x32"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", metavar="folder")
    parser.add_argument("--gpu", action="store_true")
    parser.add_argument("--cases", nargs="+", choices=names, default=names)
    parser.add_argument("--loaders", nargs="+", choices=LOADERS, default=["pipeline"], help="ours")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--seconds", type=float, default=1.5)
    parser.add_argument("--rounds", type=int, default=1)
    options = parser.parse_args(namespace=argparse.Namespace(recipe="train", depth=None, shards=1))
    os.environ |= {"HEADRACE_REQUIRE_GPU": "1"} if options.gpu else {"CUDA_VISIBLE_DEVICES": ""}

    shown = "images/s" if options.gpu else "times DALI's rate"
    columns = ["input", "batch", "images/s", *(f"{name}: {shown}" for name in options.loaders)]
    print(f"| {' | '.join(columns)} |\n{'|---' * len(columns)}|")
    for name in options.cases:
        encode, count, batch = FILES.get(name, (None, 0, 256 if name == "32x32" else None))
        with tempfile.TemporaryDirectory() as originals, tempfile.TemporaryDirectory() as folder:
            case = copy.copy(options)
            case.folder, case.batch = folder, batch or (256 if options.gpu else 32)
            if encode:
                write_files(options.source, originals, encode, count)
                replicate(originals, folder, max(min(16 * case.batch, 4096), 8 * count))
            loaders = loaders_for(name, case)
            rounds = [[rate(loader, case) for loader in loaders] for _ in range(options.rounds)]
        rates = [*map(statistics.median, zip(*rounds, strict=True))]
        peer, form = (1, ",.0f") if options.gpu else (rates.pop(), ".2f")
        figures = " | ".join(format(ours / peer, form) for ours in rates)
        print(f"| {name} | {case.batch} | {rates[0]:,.0f} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
