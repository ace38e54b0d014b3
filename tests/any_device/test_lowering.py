"""ImageFolders that run as pipelines, beside torchvision itself."""

import re

import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils import data
from torchvision import transforms as v1
from torchvision.datasets import ImageFolder
from torchvision.transforms import InterpolationMode, autoaugment, v2
from torchvision.transforms import functional as by_torchvision

from headrace import PipelineError, fn
from headrace.fn.planned import Adjustment
from headrace_torch import DataLoader
from headrace_torch.lowering import colours
from support.pictures import encode, photos, picture, pillow_pixels, write_classes
from support.pipelines import apply, build, count_as_slow, samples

STATISTICS = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]


def lowered(dataset, device, batch_size=32, **options):
    loader = DataLoader(dataset, batch_size, device="cuda" if device == "gpu" else None, **options)
    assert loader.explain().startswith("Lowered"), loader.explain()
    return loader


def everything(loader):
    return [torch.cat(column).cpu() for column in zip(*loader, strict=True)]


@pytest.fixture
def photographs(tmp_path):
    for index, path in enumerate(photos()[::10]):
        (tmp_path / str(index % 3)).mkdir(exist_ok=True)
        (tmp_path / str(index % 3) / path.name).symlink_to(path)
    (tmp_path / "0/turned.jpg").write_bytes(encode(picture(70, 90), orientation=6))
    (tmp_path / "0/deep.png").write_bytes(encode(picture(60, 60)[..., 0] * np.uint16(3), "PNG"))
    return tmp_path


def to_float(t):
    return [t.ToTensor()] if t is v1 else [v2.ToImage(), v2.ToDtype(torch.float32, scale=True)]


def fixed_colours(t, **ranges):
    return t.ColorJitter(**{name: (value, value) for name, value in ranges.items()})


# Each gives the transforms, and how many of its units make one level.
DETERMINISTIC = {
    "val": lambda t: (
        [t.Resize(256), t.CenterCrop(224), *to_float(t), t.Normalize(*STATISTICS)],
        1 / 57.4,
    ),
    "bicubic": lambda t: ([t.Resize((75, 50), InterpolationMode.BICUBIC), t.PILToTensor()], 1),
    "nearest": lambda t: ([t.Resize((61, 47), InterpolationMode.NEAREST), t.PILToTensor()], 1),
    "max_size": lambda t: ([t.Resize(40, max_size=50), t.CenterCrop((45, 33)), t.PILToTensor()], 1),
    "on tensors": lambda t: (
        [t.PILToTensor(), t.Resize(64), t.CenterCrop(63), t.ConvertImageDtype(torch.float16)],
        1 / 255,
    ),
    "on floats": lambda t: (
        [*to_float(t), t.Normalize([0.5], [0.5]), t.Resize(50, antialias=False), t.CenterCrop(55)],
        2 / 255,
    ),
    "flips": lambda t: (
        [t.CenterCrop(50), t.RandomHorizontalFlip(1), t.RandomVerticalFlip(1), t.PILToTensor()],
        1,
    ),
    "no window fits": lambda t: ([t.RandomResizedCrop(20, (1, 1), (9, 9)), t.PILToTensor()], 1),
    "padding": lambda t: (
        [t.Resize((9, 9)), t.RandomCrop((15, 13), (1, 2, 3, 4), fill=99), t.PILToTensor()],
        1,
    ),
    "blur": lambda t: ([t.CenterCrop(60), t.GaussianBlur((9, 5), 1.7), t.PILToTensor()], 1),
    "grey": lambda t: (
        [t.CenterCrop(60), t.RandomApply([t.RandomGrayscale(1)], 1), t.PILToTensor()],
        1,
    ),
    "never": lambda t: (
        [
            t.CenterCrop(60),
            t.RandomApply([t.GaussianBlur(5), t.ColorJitter(1)], 0),
            t.PILToTensor(),
        ],
        1,
    ),
    "brightness": lambda t: (
        [t.CenterCrop(60), fixed_colours(t, brightness=1.4), t.PILToTensor()],
        1,
    ),
    "contrast": lambda t: ([t.CenterCrop(60), fixed_colours(t, contrast=0.6), t.PILToTensor()], 1),
    "saturation": lambda t: (
        [t.CenterCrop(60), t.PILToTensor(), fixed_colours(t, saturation=1.7)],
        1,
    ),
    "hue": lambda t: ([t.CenterCrop(60), fixed_colours(t, hue=-0.2), t.PILToTensor()], 1),
    "hue on tensors": lambda t: ([t.CenterCrop(60), t.PILToTensor(), fixed_colours(t, hue=0.3)], 1),
}


@pytest.mark.parametrize("version", [v1, v2], ids=["v1", "v2"])
@pytest.mark.parametrize("name", DETERMINISTIC)
def test_deterministic_transforms_are_within_a_level(fast_device, photographs, name, version):
    steps, level = DETERMINISTIC[name](version)
    dataset = ImageFolder(photographs, version.Compose(steps))
    (ours, our_labels), (theirs, labels) = map(
        everything, (lowered(dataset, fast_device, 8), data.DataLoader(dataset, 8))
    )
    assert (ours.shape, ours.dtype, our_labels.dtype) == (theirs.shape, theirs.dtype, labels.dtype)
    assert torch.equal(our_labels, labels)
    assert (ours.float() - theirs.float()).abs().mean(dim=(1, 2, 3)).max() < level


@pytest.mark.parametrize("mode", [InterpolationMode.NEAREST, InterpolationMode.BILINEAR])
@pytest.mark.parametrize("kind", ["AutoAugment", "TrivialAugmentWide"])
def test_every_operation_of_the_policies(fast_device, kind, mode):
    image, transform = (
        pillow_pixels(photos()[3])[40:137, 60:190] // 2 + 30,
        getattr(v1, kind)(interpolation=mode),
    )
    space = colours._Space(kind, 10, transform)
    table = transform._augmentation_space(10, *[image.shape[:2]] * (kind == "AutoAugment"))
    chosen = np.arange(len(space.names))[:, None]
    for sign in (-1, 1):

        def plan(sizes, sign=sign):
            return space.program(sizes, chosen, 7, np.full(chosen.shape, sign))

        found = apply(
            lambda x: fn.planned.adjust(x, plan, fill=[9, 99, 199]),
            [image] * len(chosen),
            fast_device,
        )
        for name, ours in zip(space.names, found, strict=True):
            magnitudes, signed = table[name]
            amount = float(magnitudes[7]) * (sign if signed else 1) if magnitudes.ndim else 0
            theirs = autoaugment._apply_op(Image.fromarray(image), name, amount, mode, [9, 99, 199])
            assert np.abs(ours - np.asarray(theirs, float)).mean() < 0.25, name


def test_planned_operators_agree_with_the_cpu(device):
    images, kinds = [picture(9, 11), picture(6, 40)], np.array([*Adjustment][1:]).reshape(2, -1)
    parameters = np.tile([0.9, 0.1, 1, -0.1, 1, 0.6], (*kinds.shape, 1))
    parameters[kinds == Adjustment.POSTERIZE, 0], parameters[kinds == Adjustment.SOLARIZE, 0] = (
        7,
        250,
    )

    def operator(x):
        x = fn.planned.adjust(x, lambda sizes: (kinds, parameters))
        x = fn.planned.blur(x, lambda sizes: [[1.0], [0.0]], window=(3, 5))
        return fn.planned.erase(x, lambda sizes: [1, 2, 3, 4], fill=7)

    for found, expected in zip(
        apply(operator, images, device), apply(operator, images), strict=True
    ):
        assert (found[1:4, 2:6] == 7).all()
        assert np.abs(found - expected.astype(float)).mean() < 0.1


def test_a_plan_that_is_out_of_range_is_refused(device):
    for operator, message in [
        (lambda x: fn.planned.crop(x, lambda sizes: [0, 1, 9, 11]), "does not fit"),
        (lambda x: fn.planned.resize(x, lambda sizes: [np.nan, 3]), "out of range"),
        (lambda x: fn.planned.adjust(x, lambda sizes: ([[99]], [0])), "out of range"),
        (lambda x: fn.planned.blur(x, lambda sizes: 1, window=(19, 1)), "too small"),
    ]:
        with pytest.raises(PipelineError, match=f"sample 0 .*{message}"):
            apply(operator, [picture(9, 11)], device)


RANDOM = {
    "resized crop": lambda t: [t.RandomResizedCrop(16), t.RandomHorizontalFlip(0.3)],
    "crop": lambda t: [t.RandomCrop((36, 30), (2, 1), pad_if_needed=True), t.RandomVerticalFlip()],
    "jitter": lambda t: [
        t.RandomApply([t.ColorJitter(0.6, 0.6, 0.6, 0.2)], 0.8),
        t.RandomGrayscale(0.2),
    ],
    "blur": lambda t: [t.RandomApply([t.GaussianBlur(7)])],
    "erasing": lambda t: [*to_float(t), t.Normalize(*STATISTICS), t.RandomErasing(0.7, value=3)],
    "RandAugment": lambda t: [t.RandAugment()],
    "TrivialAugmentWide": lambda t: [t.TrivialAugmentWide(fill=128)],
    "AutoAugment": lambda t: [t.AutoAugment()],
}


def measures(images):
    """A few numbers for each image, which between them move with every transform above."""
    images = images.double()
    height, width = images.shape[2:]
    return [
        *images.mean(dim=(2, 3)).T,
        images.std(dim=(1, 2, 3)),
        images[:, :, : height // 2].mean(dim=(1, 2, 3)),
        images[:, :, :, : width // 2].mean(dim=(1, 2, 3)),
        images.diff(dim=3).abs().mean(dim=(1, 2, 3)),
    ]


@pytest.mark.parametrize("version", [v1, v2], ids=["v1", "v2"])
@pytest.mark.parametrize("name", RANDOM)
def test_random_transforms_match_torchvisions_distributions(fast_device, tmp_path, name, version):
    (tmp_path / "a").mkdir()
    (tmp_path / "a/0.png").write_bytes(encode(picture(30, 40, 5) // 4 * 3, "PNG"))
    steps = RANDOM[name](version) + ([] if name == "erasing" else [version.PILToTensor()])
    dataset = data.Subset(ImageFolder(tmp_path, version.Compose(steps)), [0] * 1500)
    torch.manual_seed(0)
    ours, theirs = (
        everything(loader)[0]
        for loader in (lowered(dataset, fast_device, 500), data.DataLoader(dataset, 500))
    )
    slack = 0.3 / (57 if name == "erasing" else 1)  # for rounding: less than a third of a level
    for one, other in zip(measures(ours), measures(theirs), strict=True):
        for a, b in (one, other), (other, one):
            # The Kolmogorov-Smirnov distance, whose bound for p = 1e-6 is 0.098.
            below = (a[None] <= a[:, None]).double().mean(1) - (
                b[None] <= a[:, None] + slack
            ).double().mean(1)
            assert below.max() < 0.098


def test_subsets_and_concatenations_keep_torchs_order(fast_device, tmp_path):
    def folder(name):
        transform = v1.Compose([v1.CenterCrop(8), v1.PILToTensor()])
        return ImageFolder(write_classes(tmp_path / name, 3, 4, (9 + len(name), 12)), transform)

    first, second = folder("a"), folder("bb")
    dataset = data.random_split(
        data.ConcatDataset([data.Subset(first, [-1, 3, 3]), second, first]), [20, 7]
    )[0]

    def epochs(loader):
        torch.manual_seed(1)
        return everything([*loader, *loader])

    ours, theirs = (
        lowered(dataset, fast_device, 6, shuffle=True, num_workers=2),
        data.DataLoader(dataset, 6, True),
    )
    assert all(map(torch.equal, epochs(ours), epochs(theirs)))
    first.transform = second.transform = v1.Compose([v1.CenterCrop(4), v1.PILToTensor()])
    second.samples[2] = second.samples[2][0], 77
    assert all(map(torch.equal, epochs(ours), epochs(theirs)))


def test_a_lowered_loader_repeats_resumes_and_names_a_bad_file(fast_device, tmp_path):
    steps = [v1.RandomResizedCrop(8), v1.ColorJitter(0.5), v1.ToTensor()]
    dataset = ImageFolder(write_classes(tmp_path), v1.Compose(steps))
    first, second = (lowered(dataset, fast_device, 5, seed=3) for _ in range(2))
    epochs = [everything(first)[0] for _ in range(2)]
    assert not (epochs[0] == epochs[1]).flatten(1).all(dim=1).any()
    first.set_epoch(0)
    assert torch.equal(next(iter(first))[0].cpu(), epochs[0][:5])
    second.load_state_dict(first.state_dict())
    assert torch.equal(everything(second)[0], epochs[0][5:])
    (tmp_path / "class1/3.jpg").write_text("oops")
    with pytest.raises(PipelineError, match=r"class1/3.jpg: not an image"):
        list(first)


class MyFolder(ImageFolder):
    pass


class MyResize(v1.Resize):
    pass


@pytest.mark.parametrize(
    ("kind", "steps", "options", "reason"),
    [
        (MyFolder, [], {}, "MyFolder is not exactly an ImageFolder"),
        (ImageFolder, [], {"loader": lambda path: Image.open(path)}, "a loader of its own"),
        (ImageFolder, [], {"target_transform": abs}, "a target_transform"),
        (ImageFolder, [MyResize(8)], {}, "MyResize is not a transform"),
        (ImageFolder, [by_torchvision.hflip], {}, "hflip is not a transform"),
        (ImageFolder, [v1.RandomApply([v1.CenterCrop((40, 48))])], {}, "CenterCrop .* only some"),
        (ImageFolder, [v1.RandomCrop(8, 1, padding_mode="reflect")], {}, "reflect mode"),
    ],
)
def test_what_is_not_exactly_understood_runs_as_python(tmp_path, kind, steps, options, reason):
    dataset = kind(
        write_classes(tmp_path, per_class=2), v1.Compose([*steps, v1.ToTensor()]), **options
    )
    loader = DataLoader(dataset, 4)
    assert re.search(f"^Not lowered: .*{reason}", loader.explain())
    assert next(iter(loader))[1].tolist() == [0, 0, 1, 1]


def test_a_slow_consumer_gets_the_same_batches(fast_device, tmp_path, monkeypatch):
    count_as_slow(monkeypatch)
    dataset = ImageFolder(write_classes(tmp_path, 3, 7), v2.PILToTensor())
    for ours, theirs in zip(
        lowered(dataset, fast_device, 2), data.DataLoader(dataset, 2), strict=True
    ):
        assert [tensor.is_cuda for tensor in ours] == [fast_device == "gpu"] * 2
        torch.testing.assert_close([tensor.cpu() for tensor in ours], theirs, rtol=0, atol=0)


def test_rows_are_looked_up_by_index(device):
    def look_up(rows, indices):
        def graph():
            return fn.planned.look_up(rows, fn.readers.arrays(indices), device=device)

        return [row.tolist() for row in samples(build(graph, len(indices)).peek()[0])]

    assert look_up([[1, 2], [3, 4]], [1, 0, 1]) == [[3, 4], [1, 2], [3, 4]]
    with pytest.raises(PipelineError, match="index must be from 0 to 1, not 2"):
        look_up([5, 6], [0, 2])
    with pytest.raises(ValueError, match="at least one row"):
        look_up([], [0])
    with pytest.raises(TypeError):
        look_up(["cat"], [0])
