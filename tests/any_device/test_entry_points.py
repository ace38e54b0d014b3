import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest

from headrace import fn
from headrace.imaging.entry_points import EntryPoints
from headrace.kernels.jpeg.entry_rows import LEARNT, ROW_BYTES
from support.pictures import encode, picture, pillow_pixels, write_files
from support.pipelines import assert_all_equal, build, samples


@pytest.fixture
def rows_learnt(monkeypatch):
    counts, remember = [], EntryPoints.remember

    def spy(self, indices, rows, reports):
        counts.append(int((reports == LEARNT).sum()))
        remember(self, indices, rows, reports)

    monkeypatch.setattr(EntryPoints, "remember", spy)
    return counts


def decoding_pipeline(paths):
    def graph():
        return fn.decoders.image(fn.readers.file(files=paths)[0], device="mixed")

    return build(graph, len(paths), prefetch_queue_depth=1)


@pytest.mark.parametrize("device", ["gpu"], indirect=True)
def test_entry_points_are_reused_and_never_trusted(device, tmp_path, rows_learnt, monkeypatch):
    files = [encode(picture(40, 40, 1)), encode(picture(40, 40, 2), restart_marker_rows=1)]
    paths = [
        path.rename(path.with_stem(os.urandom(8).hex())) for path in write_files(tmp_path, files)
    ]
    pipe = decoding_pipeline(paths)

    def check(files):
        assert_all_equal(samples(pipe.peek()[0]), [*map(pillow_pixels, files)])

    check(files)
    check(files)
    assert rows_learnt == [2]

    files[0] = encode(picture(40, 48, 3), subsampling=0)
    paths[0].write_bytes(files[0])
    check(files)
    assert rows_learnt == [2, 1]

    def noise(self, indices, rows, threads):
        rows[: 2 * ROW_BYTES] = np.random.default_rng(0).integers(0, 256, 2 * ROW_BYTES)

    monkeypatch.setattr(EntryPoints, "recall", noise)
    check(files)


def test_processes_share_entry_points_and_leave_nothing(monkeypatch):
    digest, indices = os.urandom(8).hex(), np.array([5, 1024])
    signpost = Path(tempfile.gettempdir(), f"headrace-{os.getuid()}-{digest}")
    signpost.symlink_to("/proc/0/fd/3")  # as a killed process leaves it
    monkeypatch.setenv("HEADRACE_ENTRY_POINTS_MB", "1")
    store, rows = EntryPoints(digest), np.zeros(2 * ROW_BYTES, np.uint8)
    other_rank = f"""
import numpy as np
from headrace.imaging.entry_points import EntryPoints
rows, reports = np.full({2 * ROW_BYTES}, 7, np.uint8), np.full(2, {LEARNT}, np.uint8)
EntryPoints({digest!r}).remember(np.array([5, 1024]), rows, reports)
"""
    subprocess.run([sys.executable, "-c", other_rank], check=True)
    store.recall(indices, rows)
    assert rows.tolist() == [7] * ROW_BYTES + [0] * ROW_BYTES  # the second lies past the cap
    del store
    assert not signpost.is_symlink()
