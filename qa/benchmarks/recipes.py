"""Times the train and val recipes through Headrace, its plugins and its peers.

Each loader runs in a process of its own, on FOLDER's images copied into class folders.
"""

import argparse
import collections
import copy
import gc
import importlib
import itertools
import math
import multiprocessing
import os
import shutil
import statistics
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

import psutil
from loaders import FRAMEWORKS, LOADERS, own_pipeline

RECIPES = ["train", "val", "rand-augment"]
COLUMNS = {
    "first epoch, images/s": ",.0f",
    "later epochs": ",.0f",
    "CPU µs per image": ",.0f",
    "first batch, s": ".1f",
    "GPU memory, GB": ".1f",
}


def replicate(folder, target, count):
    """Real copies, so that nothing gains from a file that it has seen under another name."""
    images = sorted(path for path in Path(folder).rglob("*") if path.is_file())

    def copy_class(first):
        destination = Path(target, f"class{first // len(images)}")
        destination.mkdir(exist_ok=True)
        for index, image in zip(range(first, count), images, strict=False):
            if not (path := destination / f"{index}{image.suffix}").exists():
                shutil.copyfile(image, path)

    with ThreadPoolExecutor() as pool:
        list(pool.map(copy_class, range(0, count, len(images))))


def cpu_time():
    family = [psutil.Process(), *psutil.Process().children(recursive=True)]
    return sum(times.user + times.system for times in map(psutil.Process.cpu_times, family))


def consume(batches, seconds, most=math.inf):
    images, start = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - start) < seconds and images < most:
        images += len(next(batches))
    return images, elapsed


def paced(batches, seconds):
    return (time.sleep(seconds) or batch for batch in batches) if seconds else batches


def gpu_gigabytes():
    """Held by Headrace's pool and by torch's allocator, which supplies the plugin's outputs."""
    headrace, torch = sys.modules.get("headrace"), sys.modules.get("torch")
    held = headrace.memory_usage()["device"].held if headrace else 0
    return (held + (torch.cuda.memory_reserved() if torch else 0)) / 1e9


def first_epoch_of_other_ranks(case):
    """Ranks share what they learn of the files. These run apart, to spare the cores."""
    for shard in range(1, case.shards):
        with own_pipeline(case, shard) as pipe:
            collections.deque(pipe, 0)


def measure(loader, case):
    """The figures that `COLUMNS` names."""
    for module in FRAMEWORKS.get(loader, ()):  # a training script has these loaded anyway
        importlib.import_module(module)
    if case.gpu and "torch" in sys.modules:
        sys.modules["torch"].zeros(1, device="cuda")
    start = time.perf_counter()
    batches = paced(LOADERS[loader](case), case.step)
    next(batches)
    first_batch = time.perf_counter() - start
    consume(batches, case.seconds / 4)
    del batches  # the process is warm now, but all that the loader learnt of the files is gone
    gc.collect()
    time.sleep(0.2)
    if case.gpu and "torch" in sys.modules:
        sys.modules["torch"].cuda.empty_cache()
    batches = paced(LOADERS[loader](case), case.step)
    next(batches)
    images, elapsed = consume(batches, case.seconds, case.images // case.shards - case.batch)
    first_epoch = images / elapsed
    consume(batches, 4 * case.seconds, case.images // case.shards - images)
    if case.shards > 1:
        in_new_process(first_epoch_of_other_ranks, case)
    before = cpu_time()
    images, elapsed = consume(batches, case.seconds)
    cost = (cpu_time() - before) / images * 1e6
    return first_epoch, images / elapsed, cost, first_batch, gpu_gigabytes()


def in_new_process(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    parser.add_argument("--gpu", action="store_true")
    parser.add_argument("--loaders", nargs="+", choices=LOADERS, default=list(LOADERS))
    parser.add_argument("--recipes", nargs="+", choices=RECIPES, default=RECIPES[:2])
    parser.add_argument("--batches", nargs="+", type=int, default=[256])
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--depth", type=int, help="Headrace's prefetch_queue_depth")
    parser.add_argument("--images", type=int, default=2048, help="how many files to make")
    parser.add_argument("--copies", help="a folder to keep those files in, for further runs")
    parser.add_argument("--shards", type=int, default=1, help="Headrace reads one of so many")
    parser.add_argument("--step", type=float, default=0, help="a model's seconds for each batch")
    parser.add_argument("--seconds", type=float, default=4)
    parser.add_argument("--rounds", type=int, default=1, help="loaders take turns; medians count")
    options = parser.parse_args()
    os.environ |= {"HEADRACE_REQUIRE_GPU": "1"} if options.gpu else {"CUDA_VISIBLE_DEVICES": ""}
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

    print(f"| recipe | batch | loader | {' | '.join(COLUMNS)} |\n{'|---' * (3 + len(COLUMNS))}|")
    with tempfile.TemporaryDirectory() as temporary:
        folder = options.copies or temporary
        replicate(options.folder, folder, options.images)
        for recipe, batch in itertools.product(options.recipes, options.batches):
            case = copy.copy(options)
            case.folder, case.recipe, case.batch = folder, recipe, batch
            rounds = [
                [in_new_process(measure, loader, case) for loader in options.loaders]
                for _ in range(options.rounds)
            ]
            for loader, runs in zip(options.loaders, zip(*rounds, strict=True), strict=True):
                medians = map(statistics.median, zip(*runs, strict=True))
                figures = " | ".join(map(format, medians, COLUMNS.values()))
                print(f"| {recipe} | {batch} | {loader} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
