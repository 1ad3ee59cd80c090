"""`cannops.run` against plain-Python models of the device, on planned and on mutated blobs and files."""

import dataclasses
import itertools
import json
import math
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import cannops
from cannops.tiling import LaunchPlan, Soc, TilingError, plan_elewise, plan_gcd, plan_sparse_bincount

quick = settings(max_examples=300, derandomize=True, deadline=None)
A2, A5 = "Ascend910B4", "Ascend950PR_9599"
rng = np.random.default_rng(0)

GCD = plan_gcd((2, 3, 4), (3, 1), "int32", soc=A2)
GCD_INPUTS = [rng.integers(1, 99, x.shape, x.dtype) * 6 for x in GCD.inputs]
BINCOUNT = plan_sparse_bincount(40, (3, 40), 5, weighted=True, deterministic=True, soc=A5)
BINCOUNT_INPUTS = [
    rng.integers(-1, 4, (40, 2)),
    rng.integers(-1, 6, 40, np.int32),
    np.array([3, 40]),
    np.int32([5]),
    rng.integers(-99, 99, 40).astype(np.float32),  # whole, so that every order gives the same sum
]
ELEWISE = plan_elewise(1100, ["int32"] * 2, ["int32"], soc=Soc(4, 2**20), single_core_base_line=256)
ELEWISE_INPUTS = list(rng.integers(1, 99, (2, 1100), np.int32))


class Fault(Exception):
    """The modelled device left a buffer, or met fields for which it has no defined behaviour."""


def require(condition):
    if not condition:
        raise Fault


def load(array, index):
    require(0 <= index < array.size)
    return array.flat[index]


def model_gcd(plan, x1, x2):
    tiling, y = plan.tiling, np.zeros(plan.outputs[0].shape, plan.outputs[0].dtype)
    dims = tiling.output_dims[: tiling.rank]
    require(plan.tiling_key == 0 and 1 <= tiling.rank <= 8 and min(dims) >= 1)
    require(0 <= tiling.total_num <= math.prod(dims) < 2**63 and tiling.total_num <= y.size)
    for index in range(tiling.total_num):
        rest, offset1, offset2 = index, 0, 0
        for axis in reversed(range(tiling.rank)):
            rest, coordinate = divmod(rest, dims[axis])
            offset1 += coordinate * tiling.x1_strides[axis]
            offset2 += coordinate * tiling.x2_strides[axis]
        y.flat[index] = math.gcd(load(x1, offset1), load(x2, offset2))
    return y


def model_bincount(plan, indices, values, dense_shape, size, weights):
    tiling, key, output = plan.tiling, plan.tiling_key, np.zeros(plan.outputs[0].shape, np.float32)
    require(key < 32 and tiling.num_values >= 0 and 1 <= tiling.dense_shape_num <= dense_shape.size)
    require(key & 4 or tiling.indices_col_num >= 0 or tiling.num_values == 0)
    rows = 1 if key & 4 else dense_shape[0]
    for index in range(tiling.num_values):
        value, weight = load(values, index), load(weights, index) if key & 1 else 1
        row = 0 if key & 4 else load(indices, index * tiling.indices_col_num)
        if 0 <= value < size[0] and 0 <= row < rows:
            cell = row * size[0] + value
            output.flat[cell] = 1 if key & 2 else load(output, cell) + weight
    return output


def model_elewise(plan, x1, x2):
    extra, tail, tiles, tile, cores, _, buffers = plan.tiling.to_dict().values()
    y = np.zeros(plan.outputs[0].shape, np.int32)
    require(plan.tiling_key == 0 and buffers > 0 and tile * 12 * buffers <= plan.soc.ub_bytes)
    start = 0
    for core in range(min(plan.block_dim, cores)):
        if tail <= tile and extra <= cores:
            end = start + (tiles + (core < extra)) * tile + (tail if core == cores - 1 else 0)
            require(end <= min(x1.size, y.size))
            y.reshape(-1)[start:end], start = (x1 + x2)[start:end], end
    return y


SUBJECTS = {
    "gcd": (GCD, GCD_INPUTS, model_gcd),
    "sparse_bincount": (BINCOUNT, BINCOUNT_INPUTS, model_bincount),
    "elewise": (ELEWISE, ELEWISE_INPUTS, model_elewise),
}
EXTREMES = st.sampled_from([2**31, 2**32 - 1, 2**61, 2**62, 2**63 - 1, -(2**63)])
WORDS = st.integers(-1, 4) | st.integers(0, 45) | EXTREMES


def replay(plan, inputs):
    return cannops.run(plan, *inputs, compute=np.add if plan.op == "elewise" else None)


def edited(plan, **fields):
    return dataclasses.replace(plan, tiling=plan.tiling.replace(**fields))


@pytest.mark.parametrize("op", SUBJECTS)
@quick
@given(data=st.data())
def test_a_mutated_blob_runs_as_on_the_device_or_is_refused_when_that_faults(op, data):
    plan, inputs, model = SUBJECTS[op]
    words = np.frombuffer(plan.tiling, "u4" if op == "elewise" else "u8").copy()
    # Most of gcd's slots are unused, so aim at the fields and the first four axes.
    slots = [i for i in range(words.size) if i < 2 or op != "gcd" or (i - 2) % 8 < 4]
    for slot, word in data.draw(st.dictionaries(st.sampled_from(slots), WORDS, max_size=3)).items():
        words[slot] = word % 2 ** (8 * words.itemsize)
    plan = dataclasses.replace(
        plan,
        tiling=plan.tiling.from_bytes(words),
        tiling_key=data.draw(st.integers(0, 32)) if op == "sparse_bincount" else 0,
        block_dim=data.draw(st.integers(1, 6)),
    )
    try:
        expected = model(plan, *inputs)
    except Fault:
        with pytest.raises(TilingError):
            replay(plan, inputs)
    else:
        np.testing.assert_array_equal(replay(plan, inputs), expected)


def places(node):
    """Every (container, key) in a JSON document."""
    for key in node if isinstance(node, dict) else range(len(node)):
        yield node, key
        if isinstance(node[key], dict | list):
            yield from places(node[key])


@pytest.mark.parametrize("op", SUBJECTS)
@quick
@given(data=st.data())
def test_a_mutated_plan_file_runs_as_on_the_device_or_is_refused(op, data):
    plan, inputs, model = SUBJECTS[op]
    document = json.loads(plan.to_json())
    spots = list(places(document))
    container, key = spots[data.draw(st.integers(0, len(spots) - 1))]
    junk = st.sampled_from([None, True, 0.5, "", "gcd", "int64", [], [[]], [2, 12], {}, {"name": "x"}, 2**70])
    container[key] = data.draw(st.integers(-1, 45) | junk)
    try:
        plan = LaunchPlan.from_json(json.dumps(document))
    except TilingError:
        return
    try:
        result = replay(plan, inputs)
    except (TypeError, ValueError) as error:
        assert isinstance(error, TilingError) or "the plan was made for" in str(error)
    else:
        np.testing.assert_array_equal(result, model(plan, *inputs))


@pytest.mark.parametrize(
    "dtypes", [("int64",) * 3, ("bfloat16",) * 3, ("uint8", "bfloat16", "uint8"), ("float32", "int8", "int8")]
)
@pytest.mark.parametrize("shapes", [((), ()), ((5, 1, 7), (3, 1)), ((70_000,), ())])
def test_gcd_follows_its_plan(dtypes, shapes):
    x1, x2 = (np.random.default_rng(i).integers(0, 127, shape) for i, shape in enumerate(shapes))
    plan = plan_gcd(*shapes, *dtypes[:2], dtype=dtypes[2], soc=A2)
    result = cannops.run(plan, np.asarray(x1).astype(dtypes[0]), np.asarray(x2).astype(dtypes[1]))
    assert (result.dtype, result.shape) == (dtypes[2], np.broadcast_shapes(*shapes))
    np.testing.assert_array_equal(result.astype(int), np.gcd(x1, x2))


def test_edited_strides_transpose_an_input():
    plan = plan_gcd((2, 2), (), "int32", soc=A2)
    assert cannops.run(edited(plan, x1_strides=[1, 2]), [[1, 2], [3, 4]], 0).tolist() == [[1, 3], [2, 4]]
    with pytest.raises(TilingError, match="reaches element 4 of x1, which has 4"):
        cannops.run(edited(plan, x1_strides=[3, 1]), [[1, 2], [3, 4]], 0)


def test_the_key_chooses_how_weights_are_summed():
    weights = np.float32([2**24, 1, 1, 2**-30, -(2**24)])
    plan = plan_sparse_bincount(5, (5,), 1, weighted=True, soc=A5)
    in_order, exact = (
        list(itertools.accumulate(weights))[-1],
        np.float32(sum(map(Fraction, weights.tolist()))),
    )
    for key, expected in {13: in_order, 29: exact, 12: 5, 15: 1}.items():
        keyed = dataclasses.replace(plan, tiling_key=key)
        assert cannops.run(keyed, [[0]] * 5, [0] * 5, [5], 1, weights).tolist() == [expected]


@pytest.mark.parametrize(("count", "dense_shape", "size"), [(0, (2, 2), 3), (2, (0, 2), 3), (2, (2,), 0)])
def test_bincount_with_nothing_to_count_or_no_bins(count, dense_shape, size):
    plan = plan_sparse_bincount(count, dense_shape, size, soc=A5)
    result = cannops.run(plan, np.zeros((count, len(dense_shape)), np.int64), [0] * count, dense_shape, size)
    assert result.shape == (*dense_shape[:-1], size)
    assert not result.any()


def test_a_row_key_on_a_one_row_plan_is_refused():
    plan = dataclasses.replace(plan_sparse_bincount(1, (9,), 2, soc=A5), tiling_key=0)
    with pytest.raises(TilingError, match="element 17 of output, which has 2"):
        cannops.run(plan, [[8]], [1], [9], 2)


def test_an_empty_output_keeps_its_shape_if_the_inputs_is_too_long_for_it():
    idle = type(ELEWISE.tiling)(block_num=1, n_buffer_num=1)
    inputs, outputs = [("x", 0, "int8")], [("narrow", 0, "int8"), ("wide", 0, "int64")]
    plan = dataclasses.replace(ELEWISE, tiling=idle, block_dim=1, inputs=inputs, outputs=outputs)
    narrow, wide = cannops.run(plan, np.empty((0, 2**62), "int8"), compute=lambda x: (x, x))
    assert (narrow.shape, wide.shape) == ((0, 2**62), (0,))


def test_compute_sees_the_devices_tiles_in_order():
    plan = plan_elewise(2000, ["int32"], ["int32", "bool"], soc=A2)
    tiles = []

    def compute(x):
        tiles.append((x[0], x.size))
        return -x, x > 5

    x = np.arange(2000, dtype=np.int32).reshape(40, 50)
    negated, large = cannops.run(plan, x, compute=compute)
    assert tiles == [(start, 160) for start in range(0, 1920, 160)] + [(1920, 80)]
    np.testing.assert_array_equal(negated, -x, strict=True)
    np.testing.assert_array_equal(large, x > 5, strict=True)


def test_sigmoid_as_compute():
    x = np.linspace(-20, 20, 3000, dtype=np.float32)
    result = cannops.run(plan_elewise(3000, ["float32"], ["float32"], soc=A2), x, compute=cannops.sigmoid)
    np.testing.assert_allclose(result, 1 / (1 + np.exp(-x.astype(float))), rtol=1e-6)


def test_inputs_of_any_strides_or_byte_order():
    x1, x2 = GCD_INPUTS
    np.testing.assert_array_equal(cannops.run(GCD, np.asfortranarray(x1), x2.astype(">i4")), np.gcd(x1, x2))


@pytest.mark.parametrize(
    ("plan", "inputs", "compute", "error", "cause"),
    [
        ("plan.json", [], None, TypeError, "must be a LaunchPlan"),
        (GCD, GCD_INPUTS[:1], None, TypeError, r"takes 2 inputs \(x1, x2\); got 1"),
        (GCD, [GCD_INPUTS[0], np.ones((3, 1))], None, TypeError, "x2 is float64"),
        (GCD, [GCD_INPUTS[0], [1, 2, 3]], None, ValueError, r"x2 has shape \(3,\)"),
        (GCD, [GCD_INPUTS[0], [[1], [2], [2**31]]], None, ValueError, "2147483648, which does not fit int32"),
        (GCD, GCD_INPUTS, np.add, TypeError, "compute is for element-wise"),
        (BINCOUNT, BINCOUNT_INPUTS[:4], None, ValueError, r"weights has shape \(0,\)"),
        (BINCOUNT, [*BINCOUNT_INPUTS[:3], 6, BINCOUNT_INPUTS[4]], None, ValueError, "size is 6"),
        (
            BINCOUNT,
            [*BINCOUNT_INPUTS[:2], [4, 40], *BINCOUNT_INPUTS[3:]],
            None,
            ValueError,
            r"shape\[0\] is 4",
        ),
        (ELEWISE, ELEWISE_INPUTS, None, TypeError, "needs a function as compute"),
        (ELEWISE, ELEWISE_INPUTS, np.divide, TypeError, "returned float64 for y1"),
        (ELEWISE, ELEWISE_INPUTS, np.dot, ValueError, r"returned shape \(\)"),
        (ELEWISE, ELEWISE_INPUTS, np.divmod, ValueError, "2 results for 1"),
        (ELEWISE, ELEWISE_INPUTS, np.negative, ValueError, "read-only"),
    ],
)
def test_bad_calls(plan, inputs, compute, error, cause):
    with pytest.raises(error, match=cause):
        cannops.run(plan, *inputs, compute=compute)
    assert all(each.flags.writeable for each in ELEWISE_INPUTS)
