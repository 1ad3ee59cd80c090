"""The planners against figures that the vendor's own tiling code gave."""

import itertools
import json
import re
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import mutually_broadcastable_shapes

from cannops.tiling import (
    EleWiseParam,
    Soc,
    TilingError,
    plan_elewise,
    plan_gcd,
    plan_sparse_bincount,
    sigmoid_tmp_size,
)

quick = settings(max_examples=100, derandomize=True, deadline=None)
A2, A5 = "Ascend910B4", "Ascend950PR_9599"


def vectors(name, part="cases"):
    return json.loads((Path(__file__).parents[1] / "data" / f"{name}.json").read_text())[part]


def snake_case(name):
    return re.sub("[A-Z]", lambda capital: f"_{capital[0].lower()}", name)


@pytest.mark.parametrize(("name", "family", "cores", "ub_bytes"), vectors("soc_figures"))
def test_each_chip_plans_the_kernels_built_for_it(name, family, cores, ub_bytes):
    assert Soc.named(name) == Soc.named(name.upper()[6:]) == Soc(cores, ub_bytes, name, family)
    atlas = ("Ascend910B", "Ascend910_93")
    elewise_cores = {"Ascend310B": 1, "Ascend310P": 8}.get(family, cores)
    for planner, arguments, families, block_dim in (
        (plan_gcd, (10**6, 1, "int32"), atlas, cores),
        (plan_sparse_bincount, (10**6, (1,), 8), ("Ascend950",), cores),
        (plan_elewise, (10**6, ["int8"], ["int8"]), (*atlas, "Ascend310B", "Ascend310P"), elewise_cores),
    ):
        if family in families:
            assert planner(*arguments, soc=name).block_dim == block_dim
        else:
            with pytest.raises(TilingError, match=f"not built for {name}"):
                planner(*arguments, soc=name)


def test_a_mistyped_chip_gets_the_nearest_names():
    with pytest.raises(TilingError, match="did you mean Ascend910B4"):
        Soc.named("Acend910B4")


@pytest.mark.parametrize("figures", [(0, 1), (65536, 1), (1, -1), (1.0, 1), (True, 1), (1, 1, 5)])
def test_impossible_chips(figures):
    with pytest.raises(TilingError):
        Soc(*figures)


@pytest.mark.parametrize("case", vectors("gcd_tiling"))
def test_gcd_vectors(case):
    def plan():
        x1, x2, y = case["dtypes"]
        return plan_gcd(case["shape1"], case["shape2"], x1, x2, dtype=y, soc=Soc(case["cores"], 196352))

    if not case["ok"]:
        words = {"cores": "cores", "dtype": "no gcd kernel", "dim": "empty|from 0 to"}
        with pytest.raises(TilingError, match=words.get(case["reason"], case["reason"])):
            plan()
        return
    assert bytes(plan().tiling).hex() == case["hex"]
    assert (plan().block_dim, plan().tiling_key, plan().workspace_size) == (case["blockDim"], 0, 0)
    assert list(plan().outputs[0].shape) == case["out_shape"]
    plan().tiling.check()


def test_gcd_has_exactly_fourteen_signatures():
    names = "uint8 int8 uint16 int16 int32 int64 float16 bfloat16 float32 float64".split()  # noqa: SIM905
    expected = {(name,) * 3 for name in names if name not in ("uint16", "float64")}
    for integer, real in ("uint8", "bfloat16"), ("int8", "float32"), ("int16", "float16"):
        expected |= {(integer, real, integer), (real, integer, integer)}
    assert len(expected) == 14
    for x1, x2, y in itertools.product(names, repeat=3):
        if (x1, x2, y) in expected:
            assert plan_gcd(1, 1, x1, x2, dtype=y, soc=A2).outputs[0].dtype == y
        else:
            with pytest.raises(TypeError, match="no gcd kernel"):
                plan_gcd(1, 1, x1, x2, dtype=y, soc=A2)


def test_a_mixed_gcd_must_name_its_result():
    with pytest.raises(TypeError, match="int8 with float32 as dtype=int8"):
        plan_gcd(1, 1, "int8", "float32", soc=A2)


@pytest.mark.parametrize(
    "shapes", [((2**32, 1), (2**32,)), ((2**62,), ()), ("12", ()), ((2.0,), ()), (None, ())]
)
def test_gcd_refuses_shapes_that_overflow_or_are_none(shapes):
    with pytest.raises(TilingError):
        plan_gcd(*shapes, "int32", soc=A2)


@quick
@given(mutually_broadcastable_shapes(num_shapes=2, min_dims=1, max_dims=8, max_side=3))
def test_gcd_strides_broadcast_as_numpy_does(shapes):
    tiling = plan_gcd(*shapes.input_shapes, "int8", soc=A2).tiling
    tiling.check()
    for shape, strides in zip(shapes.input_shapes, (tiling.x1_strides, tiling.x2_strides), strict=True):
        offsets = np.tensordot(strides[: tiling.rank], np.indices(shapes.result_shape), 1)
        assert (offsets == np.arange(np.prod(shape)).reshape(shape)).all()


@pytest.mark.parametrize(
    ("dense_shape", "weighted", "key", "words", "workspace"),
    [
        ((8,), True, 21, [4, 1, 1], 2048),
        ((4, 8), True, 17, [4, 2, 2], 8192),
        ((8,), False, 20, [4, 1, 1], 2048),
    ],
)
def test_bincount_cases_of_the_vendor(dense_shape, weighted, key, words, workspace):
    plan = plan_sparse_bincount(4, dense_shape, 8, weighted=weighted, precise="auto", soc=Soc(64, 262144))
    assert np.frombuffer(plan.tiling, "<i8").tolist() == words
    assert (plan.tiling_key, plan.workspace_size) == (key, workspace)
    assert (plan.block_dim, plan.local_memory_size, plan.schedule_mode) == (1, 131072, 1)


def test_bincount_keys_count_in_binary():
    flags = itertools.product([False, True], repeat=5)
    for key, (precise, deterministic, flat, binary, weighted) in enumerate(flags):
        options = {"weighted": weighted, "binary_output": binary, "deterministic": deterministic}
        plan = plan_sparse_bincount(9, (9,) if flat else (2, 9), 4, precise=precise, soc=A5, **options)
        assert plan.tiling_key == key
        assert type(plan.tiling_key) is int
        assert plan.inputs[4].shape == (9 if weighted else 0,)


@pytest.mark.parametrize(
    ("count", "bins", "options", "precise"),
    [
        (1, 64, {}, True),
        (1, 65, {}, False),
        (1, 0, {}, False),
        (0, 8, {}, False),
        (1, 64, {"deterministic": True, "weighted": True}, False),
        (1, 4096, {"deterministic": True, "weighted": True}, False),
        (1, 4097, {"deterministic": True, "weighted": True}, True),
        (1, 2**24, {"deterministic": True, "weighted": True}, True),
        (1, 2**24 + 1, {"deterministic": True, "weighted": True}, False),
        (1, 4097, {"deterministic": True}, False),
        (1, 4097, {"deterministic": True, "weighted": True, "binary_output": True}, False),
    ],
)
def test_bincount_chooses_precise_as_the_vendor_does(count, bins, options, precise):
    assert (
        plan_sparse_bincount(count, (1,), bins, precise="auto", soc=A5, **options).tiling_key >= 16
    ) == precise


@pytest.mark.parametrize(
    ("count", "bins", "deterministic", "block_dim", "workspace"),
    [
        (0, 8, False, 1, 2048),
        (1024, 64, True, 1, 65536),
        (1025, 64, True, 2, 131072),
        (72 * 1024 + 1, 65, True, 72, 8840),
        (10**9, 65, False, 72, 0),
    ],
)
def test_bincount_cores_and_workspace(count, bins, deterministic, block_dim, workspace):
    plan = plan_sparse_bincount(count, (1,), bins, deterministic=deterministic, precise=True, soc=A5)
    assert (plan.block_dim, plan.workspace_size, plan.local_memory_size) == (block_dim, workspace, 122880)
    assert plan_sparse_bincount(count, (1,), bins, deterministic=deterministic, soc=A5).workspace_size == 0


@pytest.mark.parametrize(
    ("change", "field"),
    [
        ({"num_values": -1}, "num_values"),
        ({"dense_shape": ()}, "dense_shape"),
        ({"dense_shape": (-1, 2)}, "dense_shape"),
        ({"dense_shape": (2**62, 2)}, "output.shape"),
        ({"size": 2**31}, "size"),
        ({"values_dtype": "int16"}, "values_dtype"),
        ({"size_dtype": "float32"}, "size_dtype"),
        ({"precise": "yes"}, "precise"),
        ({"weighted": np.ones(4)}, "weighted"),
        ({"soc": Soc(8, 131072)}, "ub_bytes"),
    ],
)
def test_bincount_refusals_name_the_argument(change, field):
    with pytest.raises(TilingError) as caught:
        plan_sparse_bincount(**{"num_values": 4, "dense_shape": (4,), "size": 8, "soc": A5} | change)
    assert caught.value.field == field


@pytest.mark.parametrize("case", vectors("elewise_tiling"))
def test_elewise_vectors(case):
    def plan():
        hyper = {snake_case(name): value for name, value in case["hyper"].items()}
        soc = Soc(case["cores"], case["ub"])
        return plan_elewise(case["totalCnt"], case["in"], case["out"], case["temp"], soc=soc, **hyper)

    if not case["ok"] or case.get("vendor_quirk"):
        with pytest.raises(TilingError) as caught:
            plan()
        assert caught.value.field in (*map(snake_case, case["hyper"]), "count", "vector_cores", "ub_bytes")
        return
    param = plan().tiling
    assert bytes(param).hex() == case["hex"]
    assert list(param.to_dict().values()) == case["fields"]
    assert plan().block_dim == param.block_num
    for core, start, count in case.get("ranges", ()):
        assert param.block_range(core) == (start, count)
    param.check()


@pytest.mark.parametrize("case", vectors("elewise_tiling", "kernel_checks"))
def test_elewise_kernel_checks(case):
    param = EleWiseParam.from_bytes(np.array(case["fields"], "<u4"))
    if "dump" in case:
        assert param.dump() == "".join(f"{line}\n" for line in case["dump"])
    if case["ok"]:
        param.check_block(case["core"])
        assert list(param.block_range(case["core"])) == case["range"]
        return
    field = snake_case(case["failed"])
    with pytest.raises(TilingError, match=f"^{field} = {getattr(param, field)},") as caught:
        param.check_block(case["core"])
    assert caught.value.field == field


@quick
@given(st.integers(0, 2**31 - 1) | st.integers(0, 10**5), st.integers(1, 72), st.integers(1024, 262144))
def test_elewise_ranges_are_consecutive_and_cover_the_tensor(count, cores, ub_bytes):
    param = plan_elewise(count, ["float32"] * 2, ["float32"], soc=Soc(cores, ub_bytes)).tiling
    end = 0
    for start, length in map(param.block_range, range(param.block_num)):
        assert start == end
        end += length
    assert end == count
    assert param.tiled_cnt * 24 <= ub_bytes


def test_elewise_uses_the_fixed_buffer_size_on_310b():
    tiling = plan_elewise(10**8, ["float32"] * 2, ["float32"], soc="Ascend310B1").tiling
    assert tiling.tiled_cnt == 10368  # from 262144 bytes; the chip's own 253952 would give 10048


@pytest.mark.parametrize(
    "change",
    [
        {"count": 2**31},
        {"inputs": []},
        {"outputs": []},
        {"inputs": "float32"},
        {"temps": ["complex64"]},
        {"ub_size_limit_threshold": float("nan")},
        {"ub_size_limit_threshold": 10**400},
        {"ub_size_limit_threshold": "0.9"},
        {"split_data_shape": (1, 2)},
    ],
)
def test_elewise_refusals_name_the_argument(change):
    with pytest.raises(TilingError) as caught:
        plan_elewise(**{"count": 64, "inputs": ["int8"], "outputs": ["int8"], "soc": A2} | change)
    assert [caught.value.field] == list(change)


@pytest.mark.parametrize("case", vectors("sigmoid_tmp"))
def test_sigmoid_vectors(case):
    dtype = {1: "int8", 2: "float16", 4: "float32", 8: "float64"}.get(
        case["typeSize"], f"V{case['typeSize']}"
    )
    if case.get("vendor_quirk") or any(entry.startswith("E:") for entry in case["log"]):
        with pytest.raises(TilingError):
            sigmoid_tmp_size(case["shape"], dtype, reuse_source=case["reuse"])
    else:
        sizes = sigmoid_tmp_size(case["shape"], dtype, reuse_source=case["reuse"])
        assert sizes == (sizes.max, sizes.min) == (case["max"], case["min"])
