"""Everything is released exactly once, whatever fails. The `standin` fixture checks that after each test."""

import copy
from collections import Counter

import numpy as np
import pytest
from npu.harness import A2, A5, DRIVER_ERROR, FAULT, TIMED_OUT, load_bare, write_binary

from cannops import npu
from cannops.tiling import plan_sparse_bincount

TILE = np.ones(4096, np.float32)


def test_a_collected_buffer_is_freed_by_the_next_allocation(standin, device):
    before = standin.held
    for _ in range(10):
        device.empty(100, "int8")
    assert standin.held == before + 1


def test_a_collected_device_is_closed(standin):
    buffer = npu.Device().to_device([1])
    assert buffer.to_host().tolist() == [1]
    del buffer
    assert standin.held == 1  # the initialisation


def test_what_a_queued_kernel_uses_outlives_close(standin, device, kernels):
    out = device.empty(4096, "float32")
    with load_bare(device, kernels / "tadd.o") as kernel, device.to_device(TILE) as a:
        kernel.launch(out, a, a, block_dim=1)
    assert "aclrtFree" not in standin.calls
    assert (out.to_host() == 2).all()
    assert Counter(standin.calls).items() >= {"aclrtFree": 1, "aclrtBinaryUnLoad": 1}.items()


def test_closed_things_raise(standin, device, kernels):
    kernel, buffer, kept = load_bare(device, kernels / "echo.o"), *(device.empty(64, "uint8") for _ in "ab")
    for closed, uses in [
        (buffer, [buffer.to_host, lambda: kernel.launch(buffer, block_dim=1)]),
        (kernel, [lambda: kernel.launch(kept, block_dim=1)]),
        (device, [kept.to_host, device.synchronize, lambda: device.empty(1, "int8")]),
    ]:
        closed.close()
        closed.close()
        for use in uses:
            with pytest.raises(ValueError, match="has been closed"):
                use()
    kept.close()
    assert standin.last_launch.number == 0


def test_handles_cannot_be_copied_or_read_as_arrays(device):
    buffer = device.empty(1, "int8")
    for misuse in lambda: copy.copy(buffer), lambda: copy.copy(device), lambda: np.asarray(buffer):
        with pytest.raises(TypeError):
            misuse()


def test_a_fault_is_raised_to_everyone_who_reads_afterwards(device, kernels):
    out = device.empty(1, "int8")
    load_bare(device, kernels / "broken.o").launch(out, block_dim=1)
    for use, message in (device.synchronize, "vector core faulted"), (out.to_host, "opened again"):
        with pytest.raises(npu.NpuError, match=message) as caught:
            use()
        assert caught.value.code == FAULT


def test_nothing_is_released_under_a_kernel_that_has_not_ended(standin, device, kernels):
    a = device.to_device(TILE)
    load_bare(device, kernels / "tadd.o").launch(a, a, a, block_dim=1)
    standin.c.standin_hang(1)
    held = standin.held
    for use in a.to_host, device.close:
        with pytest.raises(npu.NpuError, match="timed out") as caught:
            use()
        assert (caught.value.code, standin.held) == (TIMED_OUT, held)
    standin.c.standin_hang(0)
    assert (a.to_host() == 2).all()


def count_on_950(kernels, _):
    with npu.Device() as device:
        plan = plan_sparse_bincount(3, (9,), 2, deterministic=True, precise=True, soc=device.soc)
        kernel = device.load(kernels / "ascend950/sparse_bincount_apt/SparseBincount_int32.json")
        inputs = np.zeros((3, 1), np.int64), np.int32([1, 0, 1]), np.int64([9]), np.int32([2])
        assert kernel.run(plan, *inputs).tolist() == [1, 2]


def timed_launch_on_a2(_, folder):
    with npu.Device() as device:
        binary = write_binary(folder / "mixed.o", "pto_tadd", "float32", sync=True)
        kernel, a = load_bare(device, binary, mixed=True), device.to_device(TILE)
        assert device.time_ms(lambda: kernel.launch(a, a, a, block_dim=1)) == 0.25
        assert (a.to_host() == 2).all()


RELEASES = {"aclrtFree", "aclrtBinaryUnLoad", "aclrtDestroyEvent", "aclrtDestroyStream", "aclrtResetDevice"}


@pytest.mark.parametrize(("soc", "work"), [(A5, count_on_950), (A2, timed_launch_on_a2)])
def test_a_failure_at_every_call(standin, kernels, tmp_path, soc, work):
    standin.boot(soc)
    work(kernels, tmp_path)
    sequence = standin.calls
    assert {"aclInit", "aclrtLaunchKernelWithHostArgs", "aclrtResetDevice"} <= set(sequence)
    for position, function in enumerate(sequence):
        standin.boot(soc)
        standin.fail(function, skip=sequence[:position].count(function))
        if function == "aclrtGetResInCurrentThread":  # there is a second way to ask
            work(kernels, tmp_path)
            continue
        with pytest.raises(npu.NpuError) as caught:
            work(kernels, tmp_path)
        if function != "aclrtGetSocName":  # it has no status
            assert caught.value.code == DRIVER_ERROR, (position, function)
        del caught
        if function in RELEASES:  # what the runtime would not take back is not offered twice
            assert (standin.take_violations(), standin.held) == ("", 2), (position, function)
            standin.wipe()
