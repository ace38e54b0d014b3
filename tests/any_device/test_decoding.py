import io
import re

import numpy as np
import pytest
from PIL import Image

from headrace import PipelineError, fn, release_unused_memory, tfrecord, types
from headrace.formats.webp import decode_webp
from headrace.imaging import decoding, gpu_jpeg, groups
from headrace.memory import MemoryKind, gpu
from headrace.memory.pools import Pool, pool_on
from headrace.storage import indexes
from support.data_files import example, write_tar, write_tfrecord
from support.mutated_jpegs import mutated_jpegs, outcomes
from support.pictures import encode, photos, picture, pillow_pixels, shared_folder, write_files
from support.pipelines import assert_all_equal, build, decoder_device, one_epoch, samples, values

OURS = {
    "4:4:4": {"subsampling": 0},
    "4:2:2": {"subsampling": 1, "quality": 95},
    "4:2:0": {"subsampling": 2, "optimize": True},
    "grey": {"mode": "L"},
    "restart each block": {"subsampling": 2, "restart_marker_blocks": 1},
    "restart each row": {"subsampling": 0, "restart_marker_rows": 1, "quality": 100},
    "progressive 4:4:4": {"progressive": True, "subsampling": 0, "quality": 100},
    "progressive 4:2:2": {"progressive": True, "subsampling": 1, "restart_marker_blocks": 3},
    "progressive 4:2:0": {"progressive": True, "subsampling": 2},
    "progressive grey": {"progressive": True, "mode": "L", "restart_marker_rows": 1},
}


@pytest.fixture
def by_pillow(monkeypatch):
    """The files that our own decoder did not take."""
    files, decode_image = [], decoding.decode_image

    def spy(encoded, *settings):
        files.append(encoded)
        return decode_image(encoded, *settings)

    monkeypatch.setattr(decoding, "decode_image", spy)
    return files


def decoded(paths, device, then=lambda images: images, batch_size=64, **options):
    def graph():
        encoded, _ = fn.readers.file(files=paths)
        return then(fn.decoders.image(encoded, device=decoder_device(device), **options))

    # With a depth of 1, no more than one batch of the next epoch is decoded in vain.
    return one_epoch(graph, batch_size, prefetch_queue_depth=1)[0]


def test_the_photographs_equal_pillows_pixels(fast_device, by_pillow):
    assert_all_equal(decoded(photos(), fast_device), [pillow_pixels(path) for path in photos()])
    assert len(photos()) == 250
    assert by_pillow == []


@pytest.mark.parametrize("kind", OURS)
def test_common_jpeg_is_ours_and_equals_pillow(device, tmp_path, by_pillow, kind):
    files = [encode(picture(*size), **OURS[kind]) for size in [(37, 51), (1, 5)]]
    assert_all_equal(decoded(write_files(tmp_path, files), device), [*map(pillow_pixels, files)])
    assert by_pillow == []


def test_every_size_quality_and_window_equals_pillow(fast_device, tmp_path, by_pillow):
    rng, files = np.random.default_rng(0), []
    for index in range(1000):
        options = [*OURS.values()][index % len(OURS)] | {"quality": int(rng.integers(25, 101))}
        size = rng.integers(5, 70 if index % 11 else 700, 2).tolist()
        pixels = picture(*size, index) if index % 7 else rng.integers(0, 256, (*size, 3), np.uint8)
        files.append(encode(pixels, orientation=index % 9, **options))
    paths, whole = write_files(tmp_path, files), [*map(pillow_pixels, files)]
    assert_all_equal(decoded(paths, fast_device), whole)

    def windows():
        encoded, _ = fn.readers.file(files=paths)
        images = fn.decoders.image(encoded, device=decoder_device(fast_device))
        size, y, x = (
            fn.random.uniform(range=r, shape=n) for r, n in [([1, 45], 2), *[([0, 1], 1)] * 2]
        )
        policy = "trim_to_shape"
        return (
            fn.crop(
                images,
                crop=size,
                crop_pos_y=y,
                crop_pos_x=x,
                out_of_bounds_policy=policy,
                rounding="truncate",
            ),
            y,
            x,
        )

    for image, window, y, x in zip(whole, *one_epoch(windows, 50), strict=True):
        top = int(y.item() * (image.shape[0] - window.shape[0]))
        left = int(x.item() * (image.shape[1] - window.shape[1]))
        np.testing.assert_array_equal(window, image[top:, left:][: len(window), : window.shape[1]])
    assert by_pillow == []


def test_a_large_picture_among_small_ones(fast_device, tmp_path, by_pillow):
    large = np.tile(picture(750, 1000), (4, 4, 1))
    files = [encode(picture(20, 20)), encode(large), encode(large, restart_marker_rows=2)]
    assert_all_equal(
        decoded(write_files(tmp_path, files), fast_device), [*map(pillow_pixels, files)]
    )
    assert by_pillow == []


def test_orientation_applies_before_a_crop(device, tmp_path):
    files = [encode(picture(40, 35), orientation=turn, subsampling=2) for turn in (2, 3, 5, 6, 8)]
    files.append(encode(picture(40, 35), orientation=7, progressive=True))

    def corner(images):
        return fn.crop(images, crop=(9, 18), crop_pos_y=1, crop_pos_x=0)

    expected = [pillow_pixels(file)[-9:, :18] for file in files]
    assert_all_equal(decoded(write_files(tmp_path, files), device, corner), expected)


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "TIFF"])
def test_orientation_can_be_ignored(fast_device, tmp_path, kind):
    paths = write_files(tmp_path, [encode(picture(20, 30), kind, orientation=6)])
    (stored,) = decoded(paths, fast_device, adjust_orientation=False)
    assert stored.shape == (20, 30, 3)
    assert_all_equal(decoded(paths, fast_device), [np.rot90(stored, -1)])


def test_other_formats_join_the_same_batch(device, tmp_path, by_pillow, monkeypatch):
    monkeypatch.setattr(groups, "_GPU_MOST", 3000)
    pixels = picture(24, 33)
    ours = [encode(pixels), *(encode(p, progressive=True) for p in (pixels, pixels[::-1]))]
    ours += [encode(pixels, "PNG"), encode(pixels[::-1])]
    others = [encode(pixels, mode="CMYK"), encode(pixels, keep_rgb=True)]
    others += [encode(pixels, kind) for kind in ("GIF", "BMP", "WEBP", "TIFF")]
    files = [*ours, *others, *ours[::-1]]
    paths, expected = write_files(tmp_path, files), [*map(pillow_pixels, files)]
    assert_all_equal(decoded(paths, device, fn.flip), [image[:, ::-1] for image in expected])
    assert set(by_pillow) == set(others)


@pytest.mark.parametrize("output", [types.RGB, types.BGR])
def test_windows_of_other_formats_equal_pillow(device, tmp_path, by_pillow, output):
    ours = [("PNG", mode) for mode in ["L", "LA", "P", "RGB", "RGBA"]]
    others = [("JPEG", "CMYK"), ("BMP", "L"), ("BMP", "P"), ("WEBP", "RGBA"), ("TIFF", "RGB")]
    others += [("BMP", "RGB"), ("BMP", "RGBA"), ("BMP", "1"), ("PPM", "RGB"), ("PPM", "L")]
    files = [encode(picture(30, 41, seed), *kind) for seed, kind in enumerate(ours + others)]
    paths, order = write_files(tmp_path, files), slice(None, None, -1 if output == types.BGR else 1)
    for rows, columns in (slice(7, 20), slice(9, 30)), (slice(29, 30), slice(36, 41)):

        def crop(images, rows=rows, columns=columns):
            window = {"start": [rows.start, columns.start], "end": [rows.stop, columns.stop]}
            return fn.slice(images, axes=[0, 1], **window)

        expected = [pillow_pixels(file)[rows, columns, order] for file in files]
        assert_all_equal(decoded(paths, device, crop, output_type=output), expected)
    assert set(by_pillow) == set(files[len(ours) :])


@pytest.mark.parametrize("start", [[-9, -9], [2, 40], [40, 2]])
def test_a_window_beside_a_picture_is_all_padding(device, tmp_path, start):
    paths = write_files(tmp_path, [encode(picture(9, 9), kind) for kind in ("PNG", "BMP")])

    def cut(images):
        padded = {"out_of_bounds_policy": "pad", "fill_values": 7}
        return fn.slice(images, start=start, shape=[4, 5], axes=[0, 1], **padded)

    assert_all_equal(decoded(paths, device, cut), [np.full((4, 5, 3), 7, np.uint8)] * 2)


def test_uncompressed_files_are_read_in_either_direction_and_never_past_their_end(tmp_path):
    upwards = encode(picture(5, 7), "BMP")
    downwards = upwards[:22] + (-5).to_bytes(4, "little", signed=True) + upwards[26:]
    paths = write_files(tmp_path, [upwards, downwards, upwards[:-9]])
    assert_all_equal(decoded(paths[:2], "cpu"), [picture(5, 7), picture(5, 7)[::-1]])
    with pytest.raises(PipelineError, match="truncated"):
        decoded(paths[2:], "cpu")


def test_webp_equals_pillow_whichever_way_it_takes(fast_device, tmp_path):
    pixels, frame = picture(33, 47), Image.fromarray(picture(33, 47, 1))
    clear = np.dstack([pixels, pixels[..., 0] // 128 * 200])
    still = [encode(pixels, "WEBP"), encode(pixels[:1, :1], "WEBP", icc_profile=b"profile")]
    still += [encode(clear, "WEBP", lossless=lossless) for lossless in (False, True)]
    others = [encode(pixels, "WEBP", orientation=6)]
    others.append(encode(pixels, "WEBP", save_all=True, append_images=[frame]))
    files = still + others
    assert [file for file in files if decode_webp(file, pixels.size) is not None] == still
    assert decode_webp(still[0], 33 * 47 - 1) is None
    assert all(decode_webp(still[0][:size], pixels.size) is None for size in range(0, 200, 3))
    assert_all_equal(
        decoded(write_files(tmp_path, files), fast_device), [*map(pillow_pixels, files)]
    )


def test_every_pair_of_inks_equals_pillow(fast_device, tmp_path):
    ink, black = np.indices((256, 256), np.uint8)
    file = io.BytesIO()
    Image.fromarray(np.dstack([ink, ~ink, ink.T, black]), "CMYK").save(file, "TIFF")
    paths = write_files(tmp_path, [file.getvalue()])
    assert_all_equal(decoded(paths, fast_device), [pillow_pixels(paths[0])])


def test_a_damaged_png_among_sound_ones_is_named(device, tmp_path):
    files = [encode(picture(20, 20, seed), "PNG") for seed in range(3)]
    files[1] = files[1][:100] + bytes(200) + files[1][300:]
    paths = write_files(tmp_path, files)
    with pytest.raises(PipelineError, match=paths[1].name):
        decoded(paths, device)

    def graph():
        return fn.decoders.image(fn.readers.file(files=paths)[0], device=decoder_device(device))

    (found,) = one_epoch(graph, 3, on_error="skip")
    assert_all_equal(found, [pillow_pixels(file) for file in files[::2]])


def test_conformance_files_decode_rightly_or_are_named(fast_device):
    folder = shared_folder("formats")
    suffixes = {".jpg", ".jpeg", ".png", ".bmp", ".tif", ".tiff", ".webp"}
    paths = sorted(path for path in folder.rglob("*") if path.suffix.lower() in suffixes)
    assert len(paths) == 525

    def graph():
        return fn.decoders.image(
            fn.readers.file(files=paths)[0], device=decoder_device(fast_device)
        )

    with build(graph, 1) as pipe:
        for path in paths:
            try:
                with Image.open(path) as image:
                    deep = image.mode.startswith("I;16") and np.asarray(image)
                expected = (
                    pillow_pixels(path) if deep is False else np.dstack([np.round(deep / 257)] * 3)
                )
            except OSError:
                with pytest.raises(PipelineError, match=re.escape(path.name)):
                    pipe.run()
            else:
                np.testing.assert_array_equal(pipe.run()[0].as_cpu()[0], expected, str(path))


def test_output_types(device, tmp_path):
    pixels = picture(18, 21)
    files = [encode(pixels), encode(pixels, mode="L"), encode(pixels, "PNG", mode="RGBA")]
    paths, rgb = write_files(tmp_path, files), [*map(pillow_pixels, files)]
    assert_all_equal(decoded(paths, device, output_type=types.BGR), [x[..., ::-1] for x in rgb])
    luma = Image.open(io.BytesIO(files[0]))
    luma.draft("L", None)
    grey = [np.asarray(luma), rgb[1][..., 0], np.asarray(Image.fromarray(pixels).convert("L"))]
    assert_all_equal(decoded(paths, device, output_type=types.GRAY), [x[..., None] for x in grey])
    own = [rgb[0], rgb[1][..., :1], np.dstack([pixels, np.full((18, 21), 255, np.uint8)])]
    assert_all_equal(decoded(paths, device, output_type=types.ANY_DATA), own)
    assert_all_equal(decoded(paths, device, dtype=types.UINT16), [x * np.uint16(257) for x in rgb])
    as_float = [(x[:, ::-1] / 255).astype(np.float32) for x in rgb]
    assert_all_equal(decoded(paths, device, fn.flip, dtype=types.FLOAT), as_float)


def test_a_jpeg_that_lacks_only_its_end_marker_decodes(device, tmp_path):
    whole = encode(picture(30, 30))
    paths = write_files(tmp_path, [whole[:-2], whole + b"trailing \xff\xd0 bytes"])
    assert_all_equal(decoded(paths, device), [pillow_pixels(whole)] * 2)


def test_a_damaged_scan_gives_what_pillow_gives(device, tmp_path, by_pillow):
    plain, restarts = (encode(picture(40, 40), restart_marker_rows=rows) for rows in (0, 1))
    files = [plain[:-150] + plain[-2:], restarts.replace(b"\xff\xd1", b"\xff\xd5")]
    files.append(plain[:-150] + b"\xff\0" * 4 + plain[-142:])
    progressive = encode(picture(40, 40), progressive=True)
    files.append(progressive[: progressive.rindex(b"\xff\xc4")] + plain[-2:])  # it lacks a scan
    files.append(progressive[:-30] + plain[-2:])
    assert_all_equal(decoded(write_files(tmp_path, files), device), [*map(pillow_pixels, files)])
    assert set(by_pillow) == set(files)


@pytest.mark.parametrize("subsampling", [0, 1, 2])
def test_a_window_of_noise_equals_pillow(device, tmp_path, by_pillow, subsampling):
    """Its blocks are longer than the GPU's slices, and many of its bytes are stuffed."""
    noise = np.random.default_rng(subsampling).integers(0, 2, (43, 37, 3), np.uint8) * 255
    file = encode(noise, quality=100, subsampling=subsampling)
    assert file.count(b"\xff\0") > 20
    window = {"crop": (21, 18), "crop_pos_x": 1, "crop_pos_y": 0.5}
    found = decoded(write_files(tmp_path, [file]), device, lambda x: fn.crop(x, **window))
    assert_all_equal(found, [pillow_pixels(file)[11:32, 19:]])
    assert by_pillow == []


@pytest.mark.parametrize("device", ["gpu"], indirect=True)
def test_large_groups_take_turns_with_one_working_memory(device, tmp_path, monkeypatch):
    monkeypatch.setattr(gpu_jpeg, "_FILLING", 1)
    files = [encode(picture(16, 16, index)) for index in range(8)]
    paths, grown, grow = write_files(tmp_path, files), [], Pool._grow
    release_unused_memory()
    monkeypatch.setattr(Pool, "_grow", lambda self, size: grown.append(self) or grow(self, size))

    def graph():
        return fn.decoders.image(fn.readers.file(files=paths)[0], device="mixed")

    assert_all_equal(one_epoch(graph, 2, prefetch_queue_depth=3)[0], [*map(pillow_pixels, files)])
    assert grown.count(pool_on(MemoryKind.DEVICE, gpu.find_gpu(), "decoding")) == 1


@pytest.mark.parametrize("device", ["gpu"], indirect=True)
def test_files_for_a_gpu_are_read_on_several_threads(device, tmp_path):
    files = [bytes([index]) * (index + 1) for index in range(250)]
    paths = write_files(tmp_path, files)
    settings = {"num_threads": 7, "prefetch_queue_depth": 1}
    pipe = build(lambda: fn.readers.file(files=paths)[0].gpu(), len(files), **settings)
    assert [sample.tobytes() for sample in samples(pipe.peek()[0])] == files
    paths[100].write_bytes(b"changed")
    assert samples(pipe.peek()[0])[100].tobytes() == b"changed"
    paths[40].unlink()
    with pytest.raises(PipelineError, match=rf"{paths[40].name}: No such file"):
        pipe.peek()


@pytest.mark.parametrize("device", ["gpu"], indirect=True)
@pytest.mark.parametrize("kind", ["tfrecord", "tar"])
def test_archives_for_a_gpu_are_read_on_several_threads(device, tmp_path, monkeypatch, kind):
    monkeypatch.setattr(indexes, "cache_folder", lambda: tmp_path)
    files, path = [bytes([index]) * (index + 1) for index in range(250)], tmp_path / kind
    if kind == "tar":
        write_tar(path, [(f"{index}.bin", file) for index, file in enumerate(files)])
    else:
        write_tfrecord(path, [example(bin=file) for file in files])

    def graph():
        if kind == "tar":
            return fn.readers.webdataset(paths=path, ext="bin").gpu()
        features = {"bin": tfrecord.FixedLenFeature((), tfrecord.string)}
        return fn.readers.tfrecord(path=path, features=features)["bin"].gpu()

    (found,) = build(graph, len(files), num_threads=7, prefetch_queue_depth=1).peek()
    assert [sample.tobytes() for sample in samples(found)] == files


def test_damage_above_the_window_is_passed_over(device, tmp_path, by_pillow):
    sound = encode(picture(48, 16), restart_marker_rows=1, subsampling=0)
    at = sound.index(b"\xff\xd0")
    paths = write_files(tmp_path, [sound[: at - 12] + sound[at:]])
    found = decoded(paths, device, lambda images: fn.crop(images, crop=(8, 16), crop_pos_y=1))
    assert_all_equal(found, [pillow_pixels(sound)[-8:]])
    assert by_pillow == []


HUGE = encode(picture(8, 8)).replace(b"\x08\x00\x08\x00\x08\x03", b"\x08\xea\x60\xea\x60\x03")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (encode(picture(64, 48))[:-200], "truncated"),
        (encode(picture(64, 48), restart_marker_rows=1)[:-300], "truncated"),
        (encode(picture(64, 48), progressive=True)[:-30], "truncated"),
        (encode(picture(64, 48))[:300], "(?i:truncated)"),
        (encode(picture(64, 48), "PNG")[:-300], "truncated"),
        (b"just some notes\n", "not an image: it starts with b'just some notes"),
        (b"", "the file is empty"),
        (HUGE, "3600000000 pixels"),
    ],
    ids=[
        "cut",
        "cut with restarts",
        "cut progressive",
        "cut header",
        "cut png",
        "text",
        "empty",
        "huge",
    ],
)
def test_a_bad_file_is_named_with_its_own_batch(device, tmp_path, content, cause):
    good = encode(picture(8, 8), "PNG")
    paths = write_files(tmp_path, [good, good, good, content, good])

    def graph():
        encoded, labels = fn.readers.file(files=paths)
        images = fn.decoders.image(encoded, device=decoder_device(device))
        # The top corner is intact, which must not hide the damage.
        return fn.crop(images, crop=(4, 4), crop_pos_y=0), labels[0]

    with build(graph, 2) as pipe:
        batches = iter(pipe)
        assert values(next(batches)[1]) == [0, 1]
        where = rf"decoders.image \(.*test_decoding.py:\d+\) failed on {re.escape(str(paths[3]))}"
        with pytest.raises(PipelineError, match=f"{where}: .*{cause}"):
            next(batches)
        assert values(next(batches)[1]) == [4]


@pytest.mark.parametrize("problem", ["does not exist", "has no files"])
def test_a_missing_or_empty_folder_is_named(device, tmp_path, problem):
    root = tmp_path / "images"
    if problem == "has no files":
        (root / "cats").mkdir(parents=True)

    def graph():
        return fn.decoders.image(fn.readers.file(file_root=root)[0], device=decoder_device(device))

    with pytest.raises(FileNotFoundError, match=f"readers.file .*{re.escape(str(root))} {problem}"):
        build(graph).build()


def test_mutated_jpegs_decode_or_are_named(fast_device, tmp_path, monkeypatch):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 1 << 18)
    paths = write_files(tmp_path, [*mutated_jpegs(1500, seed=1)])
    found = outcomes(paths, fast_device)
    assert found.keys() == set(map(str, paths))
    assert 100 < sum(isinstance(outcome, str) for outcome in found.values()) < 1000
    assert found == outcomes(paths, "cpu", 100)


@pytest.mark.parametrize("kind", ["JPEG", "PNG"])
def test_pillows_limit_on_pixels_binds_both_decoders(device, tmp_path, monkeypatch, kind):
    paths = write_files(tmp_path, [encode(picture(10, 20), kind)])
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 99)
    with pytest.raises(PipelineError, match=r"200 pixels.* limit of 198 .*MAX_IMAGE_PIXELS"):
        decoded(paths, device)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", None)
    assert decoded(paths, device)[0].shape == (10, 20, 3)
