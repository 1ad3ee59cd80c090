"""Tests on the emulated torch_npu, which test_device_tensors.py runs."""

import importlib
from pathlib import Path

import numpy as np
import pytest
import torch
from npu import elf
from npu.harness import (
    A2,
    A5,
    EARLY,
    tensor,
    write_binary,
    write_bincount,
    write_gcd,
    write_manifest,
    write_sum,
)

from cannops import npu
from cannops.tiling import plan_elewise, plan_gcd, plan_sparse_bincount

FRACTAL_NZ = 29
PAGE = Path(__file__).parents[2] / "docs" / "launching.md"


@pytest.fixture(autouse=True)
def emulation(request, standin):
    standin.boot(getattr(request, "param", A2))
    module = importlib.import_module("npu.emulated_torch_npu")
    module.start()
    yield module
    module.stop()
    assert standin.logged_errors == 0


@pytest.fixture
def device(emulation):
    with npu.Device() as opened:
        yield opened


def on_npu(values, dtype=torch.float32):
    return torch.tensor(values, dtype=dtype).to("npu:0")


def ones(*shape, dtype=torch.float32):
    return torch.ones(shape, dtype=dtype).to("npu:0")


def add_plan(device, size):
    return plan_elewise(size, ["float32"] * 2, ["float32"], soc=device.soc)


def test_a_launch_takes_addresses_and_follows_pytorchs_queue(standin, emulation, device, kernels):
    kernel, a, out = device.load(kernels / "tadd.o"), ones(64, 64), torch.empty(64, 64, device="npu:0")
    assert emulation.queue  # the ones are not on the device yet
    kernel.launch(out, a, a, block_dim=1)
    assert standin.last_slots == [out.data_ptr(), a.data_ptr(), a.data_ptr(), 0]
    assert standin.calls[-1] == "aclrtLaunchKernelWithHostArgs"  # it did not wait
    a.copy_(torch.full((64, 64), 5.0))
    kernel.launch(out, out, a, block_dim=1)
    assert (out.cpu() == 7).all()
    assert standin.calls.count("aclrtMemcpy") == 3  # PyTorch's own
    assert standin.calls.count("aclrtCreateStream") == 1


def test_the_stream_is_read_for_each_launch(emulation, device, kernels):
    kernel, a = device.load(kernels / "tadd.o"), ones(4096)
    for expected in 2, 4:
        kernel.launch(a, a, a, block_dim=1)
        assert (a.cpu() == expected).all()  # this waits for the current stream alone
        emulation.streams.append(emulation.Stream())


@pytest.mark.parametrize("file", ["add/AddCustom.json", "add_direct.o"])
def test_run_gives_a_tensor(standin, device, kernels, file):
    x = on_npu([1, 2, 3])
    y = device.load(kernels / file).run(add_plan(device, 3), x, x)
    assert (y.device, y.dtype, y.data_ptr()) == (x.device, torch.float32, standin.last_slots[2])
    assert standin.calls.count("aclrtMemcpy") == 1
    assert y.cpu().tolist() == [2, 4, 6]


def test_bfloat16_slices_and_broadcasts(device, tmp_path):
    kernel = device.load(write_gcd(tmp_path, ("bfloat16",) * 3))
    plan = plan_gcd((2, 1), (3,), "bfloat16", soc=device.soc)
    x1, x2 = on_npu([[12], [10]], torch.bfloat16), on_npu([0, 0, 8, 9, 5, 0], torch.bfloat16)[2:5]
    y = kernel.run(plan, x1, x2).cpu()
    assert (y.dtype, y.tolist()) == (torch.bfloat16, [[4, 3, 1], [2, 1, 5]])


@pytest.mark.parametrize("emulation", [A5], indirect=True)
def test_a_workspace_comes_from_pytorch(standin, emulation, device, tmp_path):
    plan = plan_sparse_bincount(3, (9,), 2, deterministic=True, precise=True, soc=device.soc)
    inputs = on_npu([[0]] * 3, torch.int64), on_npu([1, 0, 1], torch.int32), on_npu([9], torch.int64)
    assert device.load(write_bincount(tmp_path)).run(plan, *inputs, np.int32([2])).cpu().tolist() == [1, 2]
    assert standin.last_slots[6] in [address.value for address in emulation.allocations]


def test_buffers_and_tensors_together_do_not_race(device, kernels):
    kernel, buffer, a = (
        device.load(kernels / "tadd.o"),
        device.to_device(np.ones(4096, np.float32)),
        ones(4096),
    )
    for other in buffer, a, buffer, a:
        kernel.launch(buffer, buffer, other, block_dim=1)
    assert (buffer.to_host() == 7).all()


def test_a_kernel_is_not_unloaded_under_pytorchs_stream(standin, device, kernels):
    a = ones(4096)
    with device.load(kernels / "tadd.o") as kernel:
        kernel.launch(a, a, a, block_dim=1)
    assert "aclrtBinaryUnLoad" not in standin.calls
    device.synchronize()
    assert "aclrtBinaryUnLoad" in standin.calls


def test_lists_absent_inputs_and_initial_values(device, tmp_path):
    kernel, total = device.load(write_sum(tmp_path, initial_value=0.5)), on_npu([100])
    kernel.launch([ones(2, 3), ones(0), ones(4)], None, total, tiling=bytes(8), block_dim=1)
    assert total.cpu().tolist() == [10.5]


def test_pytorch_may_move_the_thread_to_another_device(standin, emulation, device, kernels, monkeypatch):
    kernel, a, stream = device.load(kernels / "tadd.o"), ones(4096), emulation.streams[-1]
    stream.synchronize()
    monkeypatch.setattr(torch.npu, "current_stream", lambda _: standin.c.aclrtSetDevice(1) or stream)
    kernel.launch(a, a, a, block_dim=1)
    standin.c.aclrtResetDevice(1)
    standin.c.aclrtSetCurrentContext(emulation.c_void_p(device._context._handle))
    assert (a.cpu() == 2).all()


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: torch.ones(8), TypeError, "must be a Buffer or a tensor on the NPU"),
        (lambda: ones(4, 4).t(), ValueError, "not contiguous"),
        (lambda: ones(1).expand(8), ValueError, "not contiguous"),
        (lambda: torch._neg_view(ones(8)), ValueError, "other signs"),
        (lambda: ones(8, dtype=torch.int8)[1:5], ValueError, "starts inside a 32-bit word"),
        (lambda: ones(8, dtype=torch.int8)[:3], ValueError, "slice of 3 bytes with no padding"),
    ],
)
def test_tensors_that_a_kernel_would_misread(standin, device, kernels, make, error, message):
    with pytest.raises(error, match=message):
        device.load(kernels / "echo.o").launch(make(), block_dim=1)
    assert standin.last_launch.number == 0


def test_a_tensor_on_another_npu(kernels):
    with (
        npu.Device(1) as other,
        pytest.raises(ValueError, match="on npu:0, and the kernel is loaded on NPU 1"),
    ):
        other.load(kernels / "echo.o").launch(ones(8), block_dim=1)


def test_only_an_output_needs_padding(device, tmp_path):
    kernel, x = device.load(write_gcd(tmp_path, ("int8",) * 3)), on_npu([12, 18, 8, 1, 9, 9, 9], torch.int8)
    options = {"tiling": plan_gcd(3, 3, "int8", soc=device.soc).tiling, "block_dim": 1}
    with pytest.raises(ValueError, match="argument 2 is a slice of 3 bytes"):
        kernel.launch(x[:3], x[4:], x[:3], **options)
    kernel.launch(x[:3], x[4:], x[4:], **options)  # the end of a storage is padded
    assert x.cpu().tolist() == [12, 18, 8, 1, 3, 9, 1]


@pytest.mark.parametrize("emulation", [EARLY], indirect=True)
def test_a_310p_writes_whole_blocks(device, tmp_path):
    kernel = device.load(write_binary(tmp_path / "k.o", "idle", flags=elf.AI_CORE_310P))
    kernel.launch(ones(16)[:8], block_dim=1)
    with pytest.raises(ValueError, match="32 bytes at a time"):
        kernel.launch(ones(16)[:7], block_dim=1)


def test_formats(emulation, device, kernels, tmp_path):
    plain, blocked = ones(16, 16), ones(16, 16)
    emulation.formats.update({plain.data_ptr(): 0, blocked.data_ptr(): FRACTAL_NZ})
    support = {"inputs": [tensor("w", format="FRACTAL_NZ")], "outputs": [tensor("y")]}
    kernel = device.load(
        write_manifest(write_binary(tmp_path / "K.o", "idle"), [], 8, 0, supportInfo=support)
    )
    kernel.launch(blocked, plain, tiling=bytes(8), block_dim=1)
    with pytest.raises(ValueError, match=r"argument 0 has format ND.*npu_format_cast\(tensor, 29\)"):
        kernel.launch(plain, plain, tiling=bytes(8), block_dim=1)
    with pytest.raises(ValueError, match="has format FRACTAL_NZ, and the kernel takes ND"):
        device.load(kernels / "add_direct.o").run(add_plan(device, 256), blocked, plain)


def test_an_empty_tensor_is_not_absent(standin, device, tmp_path):
    device.load(write_binary(tmp_path / "k.o", "idle")).launch(ones(0), block_dim=1)
    assert standin.last_slots[0] != 0


def test_run_checks_tensors_against_the_plan_and_drops_no_gradient(device, kernels):
    kernel, plan, x = device.load(kernels / "add/AddCustom.json"), add_plan(device, 3), ones(3)
    with pytest.raises(TypeError, match="is int32, but the plan was made for float32"):
        kernel.run(plan, x, ones(3, dtype=torch.int32))
    with pytest.raises(ValueError, match=r"has shape \(4,\)"):
        kernel.run(plan, x, ones(4))
    with pytest.raises(ValueError, match="requires grad"):
        kernel.run(plan, x.requires_grad_(), x)
    with torch.no_grad():
        assert kernel.run(plan, x, x).cpu().tolist() == [2] * 3


def test_time_ms_does_not_pass_an_empty_stream_off_as_a_measurement(device, kernels):
    kernel, a = device.load(kernels / "tadd.o"), ones(4096)
    with pytest.raises(ValueError, match=r"torch\.npu\.Event"):
        device.time_ms(lambda: kernel.launch(a, a, a, block_dim=1))


def test_the_example_in_the_manual(standin, kernels, monkeypatch):
    monkeypatch.chdir(kernels)
    (example,) = [
        each.partition("```")[0]
        for each in PAGE.read_text().split("```python\n")[1:]
        if "import torch" in each
    ]
    exec(example, {"np": np, "cannops": importlib.import_module("cannops"), "npu": npu})
    assert standin.last_launch.number > 0


def test_the_standin_catches_a_race_between_streams(standin, emulation, device, kernels):
    kernel, a = device.load(kernels / "tadd.o"), ones(4096)
    kernel.launch(a, a, a, block_dim=1)
    emulation.streams.append(emulation.Stream())
    with pytest.raises(npu.NpuError):
        kernel.launch(a, a, a, block_dim=1)
    assert "a race with a kernel on another stream" in standin.take_violations()
