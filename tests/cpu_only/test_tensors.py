"""Batches and samples on the CPU."""

import ctypes
import gc
import threading

import numpy as np
import pytest
import torch

import headrace
from headrace import fn, types
from headrace.tensors import TensorCPU, TensorGPU, TensorListCPU
from support.pipelines import build, numbers
from support.processes import run_python

GRID = np.arange(24, dtype=np.float32).reshape(4, 6)


def batch_of(data=GRID, layout="W"):
    return build(lambda: fn.external_source([data], layout=layout)).run()[0]


def test_numpy_torch_and_jax_share_a_batch():
    import jax

    batch = batch_of()
    seen_by_jax = jax.dlpack.from_dlpack(batch)
    np.from_dlpack(batch)[0, 0], torch.from_dlpack(batch)[1, 1] = -1, -2
    np.asarray(batch[2])[2], batch.at(3)[3] = -3, -4
    for view in (batch.as_array(), torch.from_dlpack(batch.as_tensor()), seen_by_jax):
        assert view.diagonal().tolist() == [-1, -2, -3, -4]
    assert batch.data_ptr() == seen_by_jax.unsafe_buffer_pointer()
    assert batch.data_ptr() % 64 == 0


def test_what_a_batch_and_its_samples_say_of_themselves():
    batch = batch_of()
    assert (len(batch), batch.shape(), batch.layout(), batch.dtype) == (
        4,
        [(6,)] * 4,
        "W",
        types.FLOAT,
    )
    assert (batch[-1].shape(), batch[-1].data_ptr()) == ([6], batch.data_ptr() + 72)
    assert (batch.as_tensor().shape(), batch.as_tensor().layout()) == ([4, 6], "NW")
    assert batch.as_cpu() is batch
    with pytest.raises(IndexError):
        batch[4]


def test_a_ragged_batch_says_which_shapes_differ():
    batch = batch_of([GRID[0], GRID[1], GRID[2, :2]])
    assert not batch.is_dense_tensor()
    for export in (np.from_dlpack, np.asarray, TensorListCPU.as_tensor):
        with pytest.raises(BufferError, match=r"sample 0 has shape \(6,\) but sample 2 .* \(2,\)"):
            export(batch)
    assert torch.from_dlpack(batch[2]).tolist() == [12, 13]


def test_the_options_of_dlpack():
    batch = batch_of()
    assert batch.__dlpack_device__() == (1, 0)
    assert '"dltensor"' in repr(batch.__dlpack__())
    assert '"dltensor_versioned"' in repr(batch.__dlpack__(max_version=(1, 0), dl_device=(1, 0)))
    copied = np.from_dlpack(batch, copy=True)
    assert copied.tolist() == GRID.tolist()
    assert copied.ctypes.data != batch.data_ptr() == np.from_dlpack(batch, copy=False).ctypes.data
    with pytest.raises(BufferError, match=r"device \(2, 0\)"):
        batch.__dlpack__(dl_device=(2, 0))
    with pytest.raises(ValueError, match="no stream"):
        batch.__dlpack__(stream=1)


def test_copy_to_external():
    batch, by_address, by_array = batch_of(), np.empty_like(GRID), torch.empty(6)
    batch.copy_to_external(ctypes.c_void_p(by_address.ctypes.data))
    batch[1].copy_to_external(by_array)
    assert (by_address.tolist(), by_array.tolist()) == (GRID.tolist(), GRID[1].tolist())
    with pytest.raises(ValueError, match="24 float32 values, not 6"):
        batch.copy_to_external(by_array)


def test_tensors_are_built_without_a_copy():
    array = GRID.copy()
    for make in (lambda: array, lambda: torch.from_numpy(array), array.__dlpack__):
        tensor, batch = TensorCPU(make(), "HW"), TensorListCPU(make(), "W")
        assert tensor.data_ptr() == batch.data_ptr() == array.ctypes.data
        assert (tensor.layout(), batch.shape()) == ("HW", [(6,)] * 4)
    joined = TensorListCPU([TensorCPU(array[0], "W"), TensorCPU(array[1, :2], "W")])
    assert (joined.layout(), joined.at(1).tolist()) == ("W", [6, 7])


def test_read_only_memory_stays_read_only():
    tensor = TensorCPU(np.frombuffer(b"abc", np.uint8))
    assert not np.asarray(tensor).flags.writeable
    assert not np.from_dlpack(tensor).flags.writeable


def test_what_cannot_be_shared_is_refused():
    capsule = GRID.__dlpack__()
    TensorCPU(capsule)
    other_device = type("Metal", (), {"__dlpack_device__": lambda self: (8, 0)})()
    for make, message in [
        (lambda: TensorCPU(capsule), "already been consumed"),
        (lambda: TensorCPU(GRID[:, ::2]), r"strides \(24, 8\)"),
        (lambda: TensorCPU(GRID, "HWC"), "does not fit 2 dimensions"),
        (lambda: TensorCPU(other_device), "device type 8"),
        (lambda: TensorGPU(GRID), "on the CPU"),
    ]:
        with pytest.raises(ValueError, match=message):
            make()
    with pytest.raises(TypeError, match="complex64 is not a supported type"):
        TensorCPU(GRID.astype(np.complex64))


def test_an_export_outlives_everything_and_is_released_from_any_thread():
    with build(lambda: numbers(400_000), 20_000) as pipe:
        tensors = [torch.from_dlpack(labels[7]) for (labels,) in pipe]
    del pipe
    gc.collect()
    headrace.release_unused_memory()
    assert [tensor.item() for tensor in tensors] == list(range(7, 400_000, 20_000))
    thread = threading.Thread(target=tensors.clear)
    thread.start()
    thread.join()
    assert headrace.memory_usage()["host"].idle >= 4 * 400_000


def test_a_process_exits_cleanly_with_exports_alive():
    script = """
        import numpy as np, torch
        from support.pipelines import build, numbers

        pipe = build(lambda: numbers(9))
        kept = [take(pipe.run()[0]) for take in (np.from_dlpack, torch.from_dlpack, np.asarray)]
        kept += [pipe.run()[0].__dlpack__(), kept]
    """
    assert run_python(script).stderr == ""
