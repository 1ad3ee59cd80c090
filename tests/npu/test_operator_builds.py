"""What a manifest asks of a launch is done, or refused with the reason."""

import numpy as np
import pytest
from npu import elf
from npu.harness import (
    EARLY,
    SYNC_ADDRESS,
    program,
    tensor,
    write_binary,
    write_gcd,
    write_manifest,
    write_sum,
)

from cannops import npu
from cannops.npu import KernelInfo, _context
from cannops.tiling import LaunchPlan, Operand, define_struct, plan_gcd

TILING = bytes(8)
X, Y = tensor("x"), tensor("y")
BIAS, PAIR = tensor("bias", kind="optional"), [tensor("pair", kind="dynamic")] * 2
PLACEHOLDERS = {"optionalInputMode": "gen_placeholder"}


@pytest.fixture
def write(tmp_path):
    """Writes an operator that does nothing, and returns its manifest."""

    def write_operator(inputs=(X,), outputs=(Y,), *, argument_bytes=None, flags=0, keys=2, **changes):
        binary = write_binary(tmp_path / "K.o", "idle", keys=keys, argument_bytes=argument_bytes, flags=flags)
        changes = {"supportInfo": {"inputs": inputs, "outputs": outputs}} | changes
        return write_manifest(binary, [], len(TILING), keys, **changes)

    return write_operator


@pytest.fixture
def slots(standin, device):
    """Launches with a Buffer for each letter, and spells the slots that the kernel got.

    A letter is that Buffer, s the sync address, t the tiling pointer, 0 null, and w any other address.
    """
    buffers = {letter: device.empty(2, "float32") for letter in "abcd"}

    def convert(argument):
        return list(map(convert, argument)) if isinstance(argument, list) else buffers.get(argument)

    def launch(path, *arguments, **options):
        device.load(path).launch(*map(convert, arguments), block_dim=1, **{"tiling": TILING} | options)
        words = standin.last_slots[:-4]  # the tiling is padded to four
        names = {0: "0", SYNC_ADDRESS: "s"} | {each._address(): letter for letter, each in buffers.items()}
        return "".join(names.get(word, "t" if word % 2**32 == 8 * len(words) else "w") for word in words)

    return launch


@pytest.mark.parametrize(
    ("inputs", "changes", "arguments", "expected"),
    [
        ([X, BIAS], PLACEHOLDERS, ["a", "b", "c"], "abc0t0"),
        ([X, BIAS], PLACEHOLDERS, ["a", None, "c"], "a0c0t0"),
        ([X, BIAS], {}, ["a", "b", "c"], "abc0t0"),
        ([None, X], {}, [None, "a", "c"], "ac0t0"),
        ([None, X], {}, ["a", "c"], "ac0t0"),
        ([{"index": 0, "type": "null"}, X, []], {}, [None, "a", None, "c"], "ac0t0"),
        ([None, X], PLACEHOLDERS, [None, "a", "c"], "0ac0t0"),
        ([PAIR, X], {}, [["a", "b"], "c", "d"], "abcd0t0"),
        ([PAIR, X], {}, ["a", "b", "c", "d"], "abcd0t0"),
        ([PAIR, None], {}, [["a", "b"], None, "d"], "abd0t0"),
    ],
)
def test_optional_inputs_nulls_and_lists(write, slots, inputs, changes, arguments, expected):
    assert slots(write(inputs, **changes), *arguments) == expected


@pytest.mark.parametrize(
    ("inputs", "changes", "arguments", "reason"),
    [
        (
            [X, BIAS],
            {},
            ["a", None, "c"],
            "built with bias, and needs it; load the build whose manifest has null",
        ),
        ([X, BIAS], PLACEHOLDERS, [None, "b", "c"], "x is required"),
        (
            [X, BIAS],
            PLACEHOLDERS,
            ["a", "c"],
            r"takes \(float32, float32 or None, float32\).*2 tensors for 3",
        ),
        ([X, None], {}, ["a", "b", "c"], "built without input 1, which must be None"),
        ([PAIR], {}, [["a", "b", "c"], "d"], "built for 2 tensors in pair"),
        ([X], {}, [["a"], "b"], "x is not a list"),
        ([PAIR], {"dynamicParamMode": "folded_with_desc"}, [[], "b"], "pair is required"),
        ([tensor("x", "double")], {}, ["a", "b"], "x must be float64"),
        ([X], {"parameters": [1, None, None]}, ["a", "b"], "parameter 0, which is no output or workspace"),
        ([X], {"workspace": {"num": 3}}, ["a", "b"], "takes 3 workspaces, not 1"),
        ([X], {"coreType": "MIX_AICORE"}, ["a", "b"], "two launches"),
        ([X], {"argument_bytes": 40}, ["a", "b"], "takes 40 bytes.*lists 32.*shape of an output"),
        ([X], {"argument_bytes": 24}, ["a", "b"], "takes 24 bytes.*lists 32"),
        ([X], {"flags": elf.ANY_950}, ["a", "b"], "K.o is built for Ascend950"),
        ([X], {"magic": "RT_DEV_BINARY_MAGIC_ELF_AICUBE"}, ["a", "b"], "is a vector kernel"),
        ([X], {"supportInfo": None}, ["a", "b"], "does not list its tensors"),
    ],
)
def test_refusals(standin, write, slots, inputs, changes, arguments, reason):
    with pytest.raises(npu.NpuUnavailable, match=reason):
        slots(write(inputs, **changes), *arguments)
    assert standin.last_launch.number == 0


def test_an_optional_output_has_a_mode_of_its_own(write, slots):
    outputs = [Y, tensor("mean", kind="optional")]
    assert slots(write(outputs=outputs, optionalOutputMode="gen_placeholder"), "a", "b", None) == "ab00t0"
    with pytest.raises(npu.NpuUnavailable, match="built with mean"):
        slots(write(outputs=outputs, **PLACEHOLDERS), "a", "b", None)


def test_an_empty_buffer_is_not_absent(standin, device, write):
    empty = device.empty(0, "float32")
    device.load(write([BIAS], **PLACEHOLDERS)).launch(empty, empty, tiling=TILING, block_dim=1)
    assert standin.last_slots[0] != 0


@pytest.mark.parametrize(
    ("declared", "accepted"),
    [
        (tensor("x", "float16", dtype_match_mode="DtypeByte"), "int16 bfloat16 float16"),
        (tensor("x", "bool", dtype_match_mode="DtypeByte"), "bool int8"),
        (tensor("x", "half"), "float16"),
        (tensor("x", "int4"), "int8 int16"),
    ],
)
def test_dtypes(device, write, declared, accepted):
    kernel, taken = device.load(write([declared], [])), []
    for dtype in "bool", "int8", "int16", "bfloat16", "float16", "float32":
        try:
            kernel.launch(device.empty(1, dtype), tiling=TILING, block_dim=1)
            taken.append(dtype)
        except npu.NpuUnavailable:
            pass
    assert taken == accepted.split()


@pytest.mark.parametrize(
    ("changes", "size", "expected"),
    [
        ({}, 0, "ab0t0"),
        ({}, 64, "abwt0"),
        ({"workspace": None}, 0, "abt0"),
        ({"workspace": {"num": 3, "size": [-1] * 3}}, (64, 0, 64), "abw0wt0"),
        ({"workspace": {"size": [-1] * 2}, "argument_bytes": 40}, [8, 8], "abwwt0"),
    ],
)
def test_the_number_of_workspaces(write, slots, changes, size, expected):
    assert slots(write(**changes), "a", "b", workspace_size=size) == expected


def test_a_workspace_without_a_slot(write, slots):
    with pytest.raises(npu.NpuUnavailable, match="takes no workspace"):
        slots(write(workspace=None), "a", "b", workspace_size=1)


@pytest.mark.parametrize(("argument_bytes", "expected"), [(None, "ab0t0"), (32, "ab0t0"), (24, "abt0")])
def test_a_summary_of_a_manifest_has_one_workspace_unless_the_binary_differs(
    write, slots, argument_bytes, expected
):
    assert slots(write(workspace=None, parameters=None, argument_bytes=argument_bytes), "a", "b") == expected


@pytest.mark.parametrize("workspace", [None, {"num": 1}])
def test_gcd_finds_its_tiling_with_or_without_a_workspace(device, tmp_path, workspace):
    plan = plan_gcd((1,), (1,), "int32", soc=device.soc)
    kernel = device.load(write_gcd(tmp_path, workspace=workspace))
    assert kernel.run(plan, np.int32([12]), np.int32([18])).tolist() == [6]


ONE_MIXED_KEY = [{"kernelName": "K_0"}, {"kernelName": "K_1", "coreType": "MIX", "taskRation": "1:2"}]


def test_a_mixed_key_alone_takes_the_sync_address_and_the_workspace_that_its_tiling_asks(write, slots):
    path = write(kernelList=ONE_MIXED_KEY, workspace=None)
    assert slots(path, "a", "b") == "abt0"
    assert slots(path, "a", "b", tiling_key=1) == "sabt0"
    assert slots(path, "a", "b", tiling_key=1, workspace_size=8) == "sabwt0"


def test_keys_may_have_tilings_of_different_sizes(standin, device, write):
    kernel, a = device.load(write(opParaSize=108)), device.empty(1, "float32")
    kernel.launch(a, a, tiling=b"\7", block_dim=1)
    assert standin.last_slots[5:] == [7] + [0] * 15  # the kernel copies the largest
    with pytest.raises(npu.NpuUnavailable, match="expects 100 bytes of tiling, not 105"):
        kernel.launch(a, a, tiling=bytes(105), block_dim=1)


def test_a_list_of_any_length_is_summed_into_an_output_that_is_filled_first(device, tmp_path):
    kernel, total = device.load(write_sum(tmp_path, initial_value=0.5)), device.empty((), "float32")
    parts = [device.to_device(np.ones(shape, np.float32)) for shape in [(2, 3), (0,), (10,)]]
    for count, bias, expected in (1, None, 6.5), (3, None, 16.5), (3, parts[0], 17.5):
        for _ in range(2):  # the second filling must wait for the first launch
            kernel.launch(parts[:count], bias, total, tiling=TILING, block_dim=1)
        assert total.to_host() == expected


def test_a_plans_optional_input_may_be_none(device, tmp_path):
    x, bias, total = (Operand(name, (1,), np.dtype("float32")) for name in ("x", "bias", "total"))
    tiling = define_struct("T", unused="uint64")()
    plan = LaunchPlan(
        op="sum", soc=device.soc, tiling=tiling, block_dim=1, inputs=(x, bias), outputs=(total,)
    )
    kernel, two = device.load(write_sum(tmp_path)), np.float32([2])
    assert [kernel.run(plan, two, each).item() for each in (None, two)] == [2, 4]
    with pytest.raises(npu.NpuUnavailable, match="x is required"):
        kernel.run(plan, None, two)


@pytest.mark.parametrize(
    ("parameter", "expected"),
    [
        ({"dtype": "float16", "init_value": 65504.0}, b"\xff\x7b"),
        ({"dtype": "float32", "init_value": float("-inf")}, b"\0\0\x80\xff"),
        ({"dtype": "int64", "init_value": 2**62 + 1}, b"\1\0\0\0\0\0\0\x40"),
        ({"dtype": "int8", "init_value": -1}, b"\xff"),
        ({"init_value": 5}, b"\0"),
        (1, b"\0"),
        (0, b"\xa5"),  # the stand-in's fresh memory
    ],
)
def test_initial_values(device, write, monkeypatch, parameter, expected):
    monkeypatch.setattr(_context, "FILL_CHUNK_BYTES", 16)
    y = device.empty(37, "uint8")
    path = write([], [tensor("y", "uint8")], parameters=[parameter, None])
    device.load(path).launch(y, tiling=TILING, block_dim=1)
    assert y.to_host().tobytes() == (expected * 37)[:37]


def test_a_workspace_is_filled_too(standin, device, write):
    path = write([], [], workspace={"num": 2}, parameters=[None, {"dtype": "uint8", "init_value": 9}])
    device.load(path).launch(tiling=TILING, workspace_size=[8, 8], block_dim=1)
    assert [standin.peek(address) for address in standin.last_slots[:2]] == [0xA5, 9]


@pytest.mark.parametrize("value", [{"dtype": "int8", "init_value": 128}, {"dtype": "int4", "init_value": 1}])
def test_an_initial_value_that_its_dtype_cannot_hold(write, value):
    with pytest.raises(ValueError, match="is not a value of dtype"):
        npu.inspect(write(parameters=[None, value]))


@pytest.mark.parametrize("file", ["Affine.json", "Affine.o"])
def test_a_310p_kernel_gets_an_overflow_address(standin, tmp_path, file):
    standin.boot(EARLY)
    binary = write_binary(tmp_path / "Affine.o", "affine", flags=elf.AI_CORE_310P, argument_bytes=40)
    write_manifest(binary, ["float32"] * 2, 24, 0, globalworkspace_spec_workspace={"size": 32, "type": 0})
    tiling = define_struct("Affine", scale="float32", count="uint64", offset="int16")(scale=2, count=1)
    with npu.Device() as device:
        x, held = device.to_device(np.float32([3])), standin.held
        with device.load(tmp_path / file) as kernel:
            kernel.launch(x, x, tiling=tiling, block_dim=1)
        assert x.to_host().tolist() == [6]
        assert standin.held == held + 1  # the stream


def test_an_operators_schedule_mode_is_always_sent(standin, slots, tmp_path):
    (binary := tmp_path / "K.o").write_bytes(
        elf.device_binary(elf.Function("K_mix_aic"), sections=program("idle", schedule_mode=1))
    )
    assert slots(write_manifest(binary, ["float32"], 8, 0, kernelName="K_mix_aic"), "a") == "a0t0"
    assert standin.last_launch.schedule_mode == 0


@pytest.mark.parametrize(("family", "sync"), [("Ascend910B", 8), ("Ascend950", 0)])
def test_inspecting_a_manifest_without_its_binary(write, tmp_path, family, sync):
    (copy := tmp_path / family.lower() / "k" / "K.json.orig").parent.mkdir(parents=True)
    copy.write_bytes(write([X, None, PAIR], kernelList=ONE_MIXED_KEY).read_bytes())
    assert npu.inspect(copy) == [
        KernelInfo("K_0", 0, "vector", 48, family),
        KernelInfo("K_1", 1, "mixed", 48 + sync, family),
    ]


def test_inspecting_a_build_that_cannot_be_launched(write):
    path = write(keys=0, flags=elf.ANY_950, argument_bytes=16, blockDim=8, supportInfo=None, opParaSize=None)
    assert npu.inspect(path) == [KernelInfo("K", None, "vector", 16, "Ascend950")]


def test_an_index_of_builds_is_told_from_a_manifest(write):
    with pytest.raises(ValueError, match="index of builds"):
        npu.inspect(write(binList=[]))
