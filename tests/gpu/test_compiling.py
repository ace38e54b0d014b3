import numpy as np
import pytest

from headrace.kernels import cuda_compiler
from headrace.kernels.jpeg.cuda_pixels import transform_blocks
from headrace.memory.gpu import Gpu, Pointer

TYPES = [np.dtype(np.int32), None, *map(np.dtype, ("uint8", "int16", "uint64"))]


@pytest.mark.parametrize("helper_works", [True, False])
def test_an_expected_kernel_is_compiled_elsewhere_or_else_here(tmp_path, monkeypatch, helper_works):
    monkeypatch.setenv("HEADRACE_CACHE_DIR", str(tmp_path))
    if not helper_works:
        monkeypatch.setattr("sys.executable", "/bin/false")
    here, translated = [], cuda_compiler._translated
    monkeypatch.setattr(cuda_compiler, "_translated", lambda f: here.append(f) or translated(f))
    gpu = Gpu(0)
    gpu.expect(transform_blocks, TYPES)
    assert gpu._load(transform_blocks, [0 if t is None else Pointer(0, 0, t) for t in TYPES]).ptr
    assert (transform_blocks in here) != helper_works
