"""Short ways to build a pipeline and read what it gives."""

import numpy as np

from headrace import fn, pipeline_def, types
from headrace.runtime import pace

MEAN = [0.485 * 255, 0.456 * 255, 0.406 * 255]
STD = [0.229 * 255, 0.224 * 255, 0.225 * 255]


def build(graph, batch_size=4, **settings):
    return pipeline_def(graph, batch_size=batch_size, **{"seed": 0, **settings})()


def samples(batch):
    return [np.array(sample) for sample in batch.as_cpu()]


def one_epoch(graph, batch_size=4, **settings):
    """For each output, all its samples."""
    with build(graph, batch_size, **settings) as pipe:
        batches = [[samples(output) for output in outputs] for outputs in pipe]
    return [
        [sample for batch in output for sample in batch] for output in zip(*batches, strict=True)
    ]


def apply(operator, images, device="cpu", layout="HWC"):
    """The samples that `operator` makes of the given arrays."""

    def graph():
        source = fn.external_source([list(images)], layout=layout, device=device)
        return operator(source)

    return one_epoch(graph, len(images))[0]


def decoder_device(device):
    return "mixed" if device == "gpu" else "cpu"


def numbers(count, **reader):
    """A reader whose labels count from 0. Its files are never opened, so they need not exist."""
    return fn.readers.file(files=[f"{index}.jpg" for index in range(count)], **reader)[1][0]


def values(batch):
    return batch.as_cpu().as_array().tolist()


def train_recipe(encoded, device, size=224, **normalize):
    images = fn.decoders.image_random_crop(encoded, device=decoder_device(device))
    images = fn.resize(images, size=[size, size])
    flips = fn.random.coin_flip()
    return fn.crop_mirror_normalize(images, mirror=flips, mean=MEAN, std=STD, **normalize)


def classification(root, device, size=32, **normalize):
    encoded, labels = fn.readers.file(file_root=root, random_shuffle=True)
    return train_recipe(encoded, device, size, **normalize), fn.cast(labels[0], dtype=types.INT64)


def in_levels(normalized):
    """The difference of two normalised CHW images, in levels of the 8-bit original."""
    return np.abs(normalized) * np.reshape(STD, (3, 1, 1))


def assert_all_equal(found, expected):
    assert len(found) == len(expected)
    for index, (ours, theirs) in enumerate(zip(found, expected, strict=True)):
        np.testing.assert_array_equal(ours, theirs, f"sample {index}", strict=True)


def keep_pace_steady(monkeypatch, joined):
    """How many batches are joined, and so how much memory is held, follows the consumer's pace."""
    monkeypatch.setattr(pace, "_SECONDS", 1e9 if joined else 0)
    monkeypatch.setattr(pace, "_WINDOW", 1)


def count_as_slow(monkeypatch):
    """The consumer is taken for a model with long steps, even after it has waited for a batch."""
    keep_pace_steady(monkeypatch, joined=False)
    monkeypatch.setattr(pace.Pace, "lag", property(lambda _: 1e-4, lambda *_: None), raising=False)
