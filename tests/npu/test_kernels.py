"""What the runtime is asked for in a launch, which only the stand-in can tell."""

import numpy as np
import pytest
from npu.harness import A5, load_bare, write_bincount, write_gcd

import cannops
from cannops import npu
from cannops.tiling import define_struct, plan_elewise, plan_gcd


def test_a_users_operator_with_its_own_tiling(standin, device, kernels):
    tiling = define_struct("Affine", scale="float32", count="uint64", offset="int16")
    x, y = device.to_device(np.float32([1, 2, 3])), device.empty(3, "float32")
    kernel = device.load(kernels / "affine/Affine.json")
    kernel.launch(x, y, tiling=tiling(scale=0.5, count=3, offset=-4), block_dim=65535)
    assert y.to_host().tolist() == [-3.5, -3, -2.5]
    assert standin.last_launch == (1, 0, 65535, 0, 0)


def test_a_scalar_follows_a_struct_passed_by_value(device, kernels):
    plan = plan_elewise(2000, ["float32"] * 2, ["float32"], soc=device.soc)
    x, z = device.to_device(np.arange(2000, dtype=np.float32)), device.empty(2000, "float32")
    kernel = load_bare(device, kernels / "add_scaled.o")
    kernel.launch(x, x, z, plan.tiling, np.float32(3), block_dim=plan.block_dim)
    assert z.to_host().tolist() == list(range(0, 8000, 4))


def test_gcd_gets_its_own_layout_from_launch_too(device, tmp_path):
    a, b, y = (device.to_device(np.int32([value])) for value in (12, 18, 0))
    tiling = plan_gcd((1,), (1,), "int32", soc=device.soc).tiling
    device.load(write_gcd(tmp_path)).launch(a, b, y, tiling=tiling, block_dim=1)
    assert y.to_host().tolist() == [6]


def test_buffers_stay_on_the_device_between_launches(standin, device, kernels):
    plan = plan_elewise(4, ["float32"] * 2, ["float32"], soc=device.soc)
    kernel, x = device.load(kernels / "add/AddCustom.json"), device.to_device(np.ones(4, np.float32))
    for _ in range(5):
        x = kernel.run(plan, x, x)
    assert x.to_host().tolist() == [32] * 4
    assert standin.calls.count("aclrtMemcpy") == 2


def test_events_enclose_the_launches_of_the_work(device, kernels):
    kernel, out = load_bare(device, kernels / "echo.o"), device.empty(32, "uint8")
    kernel.launch(out, block_dim=1)
    # The stand-in's clock moves a quarter of a millisecond per launch.
    assert device.time_ms(lambda: [kernel.launch(out, block_dim=1) for _ in range(3)]) == 0.75


def weigh(size, entries=2048, **options):
    values, weights = np.zeros(entries, np.int32), np.ones(entries, np.float32)
    return cannops.sparse_bincount(values[:, None], values, (1,), size, weights, **options)


@pytest.mark.parametrize(
    ("options", "key"),
    [({}, 5), ({"deterministic": True}, 13), ({"precise": True}, 29), ({"binary_output": True}, 6)],
)
def test_bincount_keys_and_attributes(standin, options, key):
    standin.boot(A5)
    assert weigh(100, device="npu", **options)[0] == (1 if key == 6 else 2048)
    assert standin.last_launch == (1, key, 2, 1, 122880)


def test_the_8_key_kernel_serves_what_it_can(standin, tmp_path, monkeypatch):
    standin.boot(A5)
    monkeypatch.setenv("CANNOPS_KERNEL_PATH", str(write_bincount(tmp_path, keys=8).parent))
    with pytest.raises(npu.NpuUnavailable, match="no tiling key 13 among its 8; ordered and exact"):
        weigh(1, deterministic=True, device="npu")
    assert standin.last_launch.number == 0
    # Counts up to 2^24 are exact in any order.
    assert cannops.sparse_bincount([[0]], np.int32([0]), (1,), 1, precise=True, device="npu").tolist() == [1]


def test_a_workspace_that_does_not_fit_is_refused_unless_declared_compact(standin, tmp_path, monkeypatch):
    standin.boot(A5)
    monkeypatch.setenv("CANNOPS_KERNEL_PATH", str(write_bincount(tmp_path, kernel="bincount_compact").parent))
    bins = 2**19 + 1  # at 1024 bytes each, just more than the stand-in has
    with pytest.raises(npu.NpuUnavailable, match="CANNOPS_BINCOUNT_WORKSPACE=compact"):
        weigh(bins, 2, precise=True, device="npu")
    assert standin.last_launch.number == 0
    monkeypatch.setenv("CANNOPS_BINCOUNT_WORKSPACE", "compact")
    assert weigh(bins, 2, precise=True, device="npu")[0] == 2
    monkeypatch.setenv("CANNOPS_BINCOUNT_WORKSPACE", "yes")
    with pytest.raises(npu.NpuUnavailable, match="must be 'compact' or unset"):
        weigh(1, device="npu")
