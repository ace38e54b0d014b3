"""The two standard recipes, in Headrace and in its peers. Each loader yields image batches forever.

train: read, decode, random resized crop to 224 (area 0.08 to 1), random flip, normalise, float32
val:   read, decode, resize the shorter side to 256, centre crop to 224, normalise, float32
rand-augment: train, with RandAugment (2 operations, magnitude 9); for Headrace and DALI only
All resize bilinearly, with antialiasing unless their name says otherwise.
"""

import functools
import importlib
import itertools
from pathlib import Path

SIZE, SHORTER_SIDE = 224, 256
MEAN = [123.675, 116.28, 103.53]
STD = [58.395, 57.12, 57.375]


def pipeline(library, case, shard=0):
    """One graph serves Headrace and DALI."""
    fn, device = library.fn, "mixed" if case.gpu else "cpu"

    @library.pipeline_def(
        batch_size=case.batch,
        num_threads=case.threads,
        seed=0,
        enable_conditionals=case.recipe == "rand-augment",
    )
    def recipe():
        files, labels = fn.readers.file(
            file_root=case.folder, random_shuffle=True, num_shards=case.shards, shard_id=shard
        )
        if case.recipe != "val":
            images = fn.resize(
                fn.decoders.image_random_crop(files, device=device), size=[SIZE, SIZE]
            )
            if case.recipe == "rand-augment":
                policy = importlib.import_module(f"{library.__name__}.auto_aug.rand_augment")
                images = policy.rand_augment(images, n=2, m=9)
            mirror = fn.random.coin_flip()
        else:
            images = fn.resize(fn.decoders.image(files, device=device), resize_shorter=SHORTER_SIDE)
            mirror = 0
        images = fn.crop_mirror_normalize(
            images, crop=(SIZE, SIZE), mirror=mirror, mean=MEAN, std=STD
        )
        return images, fn.cast(labels[0], dtype=library.types.INT64)

    return recipe


def own_pipeline(case, shard=0):
    import headrace

    return pipeline(headrace, case, shard)(prefetch_queue_depth=case.depth)


def epochs(loader):
    return (images for _ in itertools.count() for images, _ in loader)


def headrace_pipeline(case):
    for images in epochs(own_pipeline(case)):
        if case.gpu:
            import cupy

            images.order_on(cupy.cuda.Stream.null)
            cupy.cuda.Stream.null.synchronize()
        yield images


def headrace_torch(case):
    import torch

    from headrace_torch import PipelineDataset

    for images in epochs(PipelineDataset(own_pipeline(case))):
        if case.gpu:
            torch.cuda.current_stream().synchronize()
        yield images


def headrace_tf(case):
    from headrace_tf import PipelineDataset

    return epochs(PipelineDataset(own_pipeline(case)))


def headrace_jax(case):
    from headrace_jax import PipelineDataset

    return (images.block_until_ready() for images in epochs(PipelineDataset(own_pipeline(case))))


def headrace_dataloader(case):
    import torch
    from torchvision.datasets import ImageFolder
    from torchvision.transforms import v2

    from headrace_torch import DataLoader

    normalise = [v2.ToImage(), v2.ToDtype(torch.float32, scale=True)]
    normalise.append(v2.Normalize(*([value / 255 for value in values] for values in (MEAN, STD))))
    dataset = ImageFolder(case.folder, v2.Compose([*torchvision_steps(case), *normalise]))
    for images in epochs(
        DataLoader(dataset, case.batch, True, device="cuda" if case.gpu else None)
    ):
        if case.gpu:
            torch.cuda.current_stream().synchronize()
        yield images


def dali(case):
    import nvidia.dali

    pipe = pipeline(nvidia.dali, case)(device_id=0 if case.gpu else None)
    return (pipe.run()[0] for _ in itertools.count())


def torchvision_steps(case):
    from torchvision.transforms import v2

    return {
        "train": [v2.RandomResizedCrop(SIZE), v2.RandomHorizontalFlip()],
        "val": [v2.Resize(SHORTER_SIDE), v2.CenterCrop(SIZE)],
    }[case.recipe]


def torch_dataloader(case):
    import torch
    from torchvision.datasets import ImageFolder
    from torchvision.io import decode_image
    from torchvision.transforms import v2

    steps = torchvision_steps(case)
    normalise = v2.Compose([v2.ToDtype(torch.float32), v2.Normalize(MEAN, STD)])
    dataset = ImageFolder(
        case.folder,
        v2.Compose(steps if case.gpu else [*steps, normalise]),
        loader=lambda path: decode_image(path, "RGB"),
    )
    options = {"num_workers": case.threads, "persistent_workers": True, "pin_memory": case.gpu}
    options["multiprocessing_context"] = "fork"  # the default, but not in a spawned process
    for images in epochs(torch.utils.data.DataLoader(dataset, case.batch, True, **options)):
        yield normalise(images.cuda(non_blocking=True)) if case.gpu else images


def tf_data(case, antialias=True):
    import tensorflow as tf

    def window(height, width):
        if case.recipe == "val":
            side = tf.minimum(height, width) * SIZE // SHORTER_SIDE
            return [(height - side) // 2, (width - side) // 2, side, side]
        corner, extent, _ = tf.image.sample_distorted_bounding_box(
            [height, width, 3], [[[0.0, 0.0, 1.0, 1.0]]], min_object_covered=0, area_range=(0.08, 1)
        )
        return [corner[0], corner[1], extent[0], extent[1]]

    def sample(path):
        file = tf.io.read_file(path)
        height, width, _ = tf.unstack(tf.io.extract_jpeg_shape(file))
        pixels = tf.io.decode_and_crop_jpeg(file, window(height, width), channels=3)
        pixels = tf.image.resize(pixels, (SIZE, SIZE), antialias=antialias)
        if case.recipe == "train":
            pixels = tf.image.random_flip_left_right(pixels)
        return (pixels - MEAN) / STD

    paths = sorted(map(str, Path(case.folder).glob("*/*")))
    files = tf.data.Dataset.from_tensor_slices(paths).shuffle(len(paths)).repeat()
    return iter(files.map(sample, case.threads, deterministic=False).batch(case.batch).prefetch(2))


LOADERS = {
    "pipeline": headrace_pipeline,
    "torch-plugin": headrace_torch,
    "tf-plugin": headrace_tf,
    "jax-plugin": headrace_jax,
    "dataloader": headrace_dataloader,
    "dali": dali,
    "torch": torch_dataloader,
    "tf.data": tf_data,
    "tf.data-aliased": functools.partial(tf_data, antialias=False),
}
FRAMEWORKS = {
    "torch-plugin": ["torch"],
    "tf-plugin": ["tensorflow"],
    "jax-plugin": ["jax"],
    "dataloader": ["torchvision"],
    "torch": ["torchvision"],
    "tf.data": ["tensorflow"],
    "tf.data-aliased": ["tensorflow"],
}
