"""Struct layouts against a C++ compiler and ctypes, and the interface that all structs share."""

import copy
import ctypes
import pickle
import shutil

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cannops.tiling import EleWiseParam, GcdTilingData, SparseBincountTilingData, TilingError, define_struct
from oracles import run_tool

Padded = define_struct("Padded", a="uint32", b="uint64", c="uint16")
Axis = define_struct("Axis", length="int64", last="bool")
Nested = define_struct(
    "Nested", tag="int8", axes=(Axis, 2), scale="float32", param=EleWiseParam, pad=("uint8", 3)
)

# Declared from the vendor's field tables, not from structs.pxd. Each line of output is a struct's
# size, its members' offsets, and its bytes.
CPP = r"""
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <initializer_list>
struct Gcd { int64_t totalNum, rank, outputDims[8], x1Strides[8], x2Strides[8]; };
struct Bincount { int64_t numValues, indicesColNum, denseShapeNum; };
struct EleWiseData { uint32_t tailBlockCnt, tailElemCnt, numPerBlock, tiledCnt, blockNum; };
struct EleWise { EleWiseData data; uint32_t totalCnt, nBufferNum; };
struct Axis { int64_t length; bool last; };
struct Nested { int8_t tag; Axis axes[2]; float scale; EleWise param; uint8_t pad[3]; };

static Gcd gcd = {-1, 2, {3, 4, 5, 6, 7, 8, 9, 10}, {11, 12}, {13, 0, 0, 0, 0, 0, 0, 1LL << 40}};
static Bincount bincount = {1LL << 33, 2, -3};
static EleWise elewise = {{1, 2, 3, 4, 5}, 4000000000u, 7};
static Nested nested = {-2, {{9, false}, {-9, true}}, 0.1f, {{0, 0, 0, 0, 5}, 0, 2}, {1, 2}};

template <class T> void show(const T& value, std::initializer_list<size_t> offsets) {
    printf("%zu ", sizeof value);
    for (size_t offset : offsets) printf("%zu ", offset);
    for (size_t i = 0; i < sizeof value; ++i) printf("%02x", ((const unsigned char*)&value)[i]);
    puts("");
}
#define AT(object, member) offsetof(decltype(object), member)
int main() {
    show(gcd, {AT(gcd, totalNum), AT(gcd, rank), AT(gcd, outputDims), AT(gcd, x1Strides),
               AT(gcd, x2Strides)});
    show(bincount, {AT(bincount, numValues), AT(bincount, indicesColNum), AT(bincount, denseShapeNum)});
    show(elewise, {AT(elewise, data.tailBlockCnt), AT(elewise, data.tailElemCnt),
                   AT(elewise, data.numPerBlock), AT(elewise, data.tiledCnt), AT(elewise, data.blockNum),
                   AT(elewise, totalCnt), AT(elewise, nBufferNum)});
    show(nested, {AT(nested, tag), AT(nested, axes), AT(nested, scale), AT(nested, param), AT(nested, pad)});
}
"""
SAMPLES = [
    GcdTilingData(
        total_num=-1, rank=2, output_dims=range(3, 11), x1_strides=[11, 12], x2_strides=[13, *[0] * 6, 2**40]
    ),
    SparseBincountTilingData(num_values=2**33, indices_col_num=2, dense_shape_num=-3),
    EleWiseParam(
        tail_block_cnt=1,
        tail_elem_cnt=2,
        num_per_block=3,
        tiled_cnt=4,
        block_num=5,
        total_cnt=4 * 10**9,
        n_buffer_num=7,
    ),
    Nested(
        tag=-2,
        axes=[Axis(length=9), {"length": -9, "last": True}],
        scale=0.1,
        param={"block_num": 5},
        pad=[1, 2],
    ),
]


@pytest.mark.skipif(not shutil.which("c++"), reason="needs a C++ compiler")
def test_sizes_offsets_and_bytes_equal_those_of_cpp(tmp_path):
    program = tmp_path / "layouts"
    run_tool(["c++", "-std=c++11", "-x", "c++", "-", "-o", program], input=CPP)
    lines = run_tool([program]).splitlines()
    for line, sample in zip(lines, SAMPLES, strict=True):
        offsets = [getattr(type(sample), name).offset for name in sample.to_dict()]
        assert line.split() == [str(len(bytes(sample))), *map(str, offsets), bytes(sample).hex()]


@settings(max_examples=50, derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.sampled_from("bBhHiIqQfd"), st.integers(1, 3)), min_size=1, max_size=6))
def test_any_struct_is_padded_as_ctypes_pads_it(members):
    specs = {f"m{index}": member for index, member in enumerate(members)}
    c_fields = [(name, np.ctypeslib.as_ctypes_type(code) * length) for name, (code, length) in specs.items()]
    values = {name: tuple(range(1, length + 1)) for name, (_, length) in specs.items()}
    theirs = type("Theirs", (ctypes.Structure,), {"_fields_": c_fields})(**values)
    ours = define_struct("Ours", **specs)(**values)
    assert bytes(ours) == bytes(theirs)
    assert {name: getattr(ours, name) for name in specs} == values


@pytest.mark.parametrize(("inner", "size"), [(GcdTilingData, 216), (EleWiseParam, 32), (Axis, 24)])
def test_a_nested_struct_keeps_its_alignment(inner, size):
    assert len(bytes(define_struct("Outer", tag="int8", inner=inner)())) == size


def test_padding_is_zero():
    assert bytes(Padded(a=7, b=9, c=3)).hex(" ", 4) == "07000000 00000000 09000000 00000000 03000000 00000000"


@pytest.mark.parametrize("sample", SAMPLES, ids=lambda sample: type(sample).__name__)
def test_a_struct_is_an_immutable_value(sample):
    kind, first_field = type(sample), next(iter(sample.to_dict()))
    source = bytearray(sample)
    twins = [kind.from_bytes(source), kind(**sample.to_dict()), copy.deepcopy(sample)]
    source[0] ^= 1
    assert {sample, *twins} == {sample}
    assert sample != kind.from_bytes(source)
    assert sample != bytes(sample)
    assert memoryview(sample).readonly
    with pytest.raises(AttributeError, match="immutable"):
        setattr(sample, first_field, 0)
    for size in len(source) - 1, len(source) + 1:
        with pytest.raises(TilingError, match=f"takes {len(source)} bytes; got {size}"):
            kind.from_bytes(bytes(size))


def test_structs_and_errors_can_be_pickled():
    assert pickle.loads(pickle.dumps(SAMPLES)) == SAMPLES
    error = pickle.loads(pickle.dumps(TilingError("why", "rank")))
    assert (str(error), error.field) == ("why", "rank")


def test_what_is_left_out_keeps_its_default():
    assert GcdTilingData(output_dims=[5]).output_dims == (5, 1, 1, 1, 1, 1, 1, 1)
    assert SAMPLES[0].replace(output_dims=[5]).output_dims == (5, 1, 1, 1, 1, 1, 1, 1)
    assert Nested().param == EleWiseParam(n_buffer_num=2)


def test_a_misspelt_field_is_refused():
    for make in EleWiseParam, EleWiseParam().replace:
        with pytest.raises(TilingError, match="no field 'blockNum'; did you mean block_num"):
            make(blockNum=1)


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64"])
def test_integers_fit_or_are_refused(dtype):
    kind, limits = define_struct("One", count=dtype), np.iinfo(dtype)
    for value in limits.min, limits.max, np.int8(5):
        assert kind(count=value).count == value
    for value in limits.min - 1, limits.max + 1, 1.0, "1", None, [1], np.float32(1):
        with pytest.raises(TilingError, match=r"^count must be") as caught:
            kind(count=value)
        assert caught.value.field == "count"


@pytest.mark.parametrize(
    ("dtype", "stored", "too_large"),
    [
        ("float16", "003e", 65520),
        ("bfloat16", "c03f", 3.4e38),
        ("float32", "0000c03f", 1e39),
        ("float64", "000000000000f83f", 10**400),
    ],
    ids=lambda value: str(value)[:8],
)
def test_floats_fit_or_are_refused(dtype, stored, too_large):
    kind = define_struct("One", scale=dtype)
    assert bytes(kind(scale=np.dtype(dtype).type(1.5))).hex() == stored
    assert kind(scale=-np.inf).scale == -np.inf
    for value in too_large, "1.5", 1j:
        with pytest.raises(TilingError, match=r"^scale "):
            kind(scale=value)


@pytest.mark.parametrize(
    "fields",
    [{"pad": [1, 2, 3, 4]}, {"pad": 1}, {"pad": [256]}, {"pad": "abc"}, {"param": Axis()}, {"axes": Axis()}],
)
def test_arrays_and_nested_structs_are_checked(fields):
    with pytest.raises(TilingError) as caught:
        Nested(**fields)
    assert [caught.value.field] == list(fields)


@pytest.mark.parametrize(
    "fields",
    [
        {"a": "complex64"},
        {"a": None},
        {"a": ("int8", 0)},
        {"a": (Axis, 2**20)},
        {"a": ("int8", (2, 0))},
        {"a": ("int8", (1,) * 33)},
        {"a b": "int8"},
    ],
)
def test_bad_definitions_name_the_field(fields):
    with pytest.raises(TilingError) as caught:
        define_struct("Bad", **fields)
    assert [caught.value.field] == list(fields)


def test_common_words_can_name_fields():
    words = dict.fromkeys(["name", "size", "count", "data", "self", "cls", "dtype", "shape"], 3)
    assert define_struct("Words", **dict.fromkeys(words, "int8"))(**words).to_dict() == words


def test_diff_gives_the_path_of_each_scalar():
    ours = SAMPLES[3].replace(scale=np.nan)
    theirs = ours.replace(axes=[Axis(length=9), Axis(length=-9)], param=EleWiseParam(block_num=6))
    assert ours.diff(theirs) == {"axes[1].last": (True, False), "param.block_num": (5, 6)}
    with pytest.raises(TypeError, match="other must be a Nested"):
        ours.diff(Axis())


GCD = GcdTilingData(total_num=6, rank=2, output_dims=[2, 3], x1_strides=[3, 1], x2_strides=[1, 0])
BINCOUNT = SparseBincountTilingData(num_values=0, indices_col_num=2, dense_shape_num=2)
ELEWISE = EleWiseParam(
    tail_block_cnt=1, tail_elem_cnt=5, num_per_block=2, tiled_cnt=64, block_num=4, total_cnt=581
)


@pytest.mark.parametrize(
    ("sound", "field", "value"),
    [
        (GCD, "rank", 0),
        (GCD, "rank", 9),
        (GCD, "total_num", 5),
        (GCD, "output_dims", [-2, -3]),
        (GCD, "output_dims", [2, 3, 0]),
        (GCD, "x1_strides", [1, 2]),
        (GCD, "x2_strides", [3, 0]),
        (GCD, "x2_strides", [1, 0, 1]),
        (BINCOUNT, "num_values", -1),
        (BINCOUNT, "indices_col_num", 3),
        (BINCOUNT, "dense_shape_num", 0),
        (ELEWISE, "block_num", 0),
        (ELEWISE, "tiled_cnt", 65),
        (ELEWISE, "total_cnt", 580),
        (ELEWISE, "n_buffer_num", 3),
    ],
)
def test_check_names_the_inconsistent_field(sound, field, value):
    outer = define_struct("Outer", inner=type(sound))
    outer(inner=sound).check()
    broken = sound.replace(**{field: value})
    for struct in broken, outer(inner=broken):
        with pytest.raises(TilingError) as caught:
            struct.check()
        assert caught.value.field == field


def test_a_range_that_would_wrap_on_the_device_is_refused():
    with pytest.raises(TilingError, match="32 bits"):
        ELEWISE.replace(num_per_block=2**25).block_range(3)
