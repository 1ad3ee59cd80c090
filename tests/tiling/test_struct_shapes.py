"""What real structs have beyond scalars and vectors, and a struct's layout and values as JSON."""

import copy
import enum
import json
import pickle
import random
import shutil

import numpy as np
import pytest

from cannops._base.dtypes import C_TYPE_NAMES
from cannops.tiling import EleWiseParam, TilingError, define_struct, struct_dtype
from cannops.tiling.struct_json import layout_from_json, layout_to_json, values_from_json, values_to_json
from oracles import output_of, run_tool


class Mode(enum.IntEnum):
    SLOW = 0
    FAST = 7


def rich_struct():
    axis = define_struct("Axis", {"length": "int64", "last": "bool"}, defaults={"length": 1})
    fields = {
        "mode": (Mode, "uint8"),
        "lambda": "float",
        "grid": ("half", (2, 3)),
        "axes": (axis, (2, 2)),
        "_pad": ("char", 3),
        "check": "bf16",
        "param": EleWiseParam,
    }
    return define_struct(
        "Rich", fields, defaults={"mode": "FAST", "lambda": np.inf, "axes": [[{"last": True}]]}
    )


def offsets(struct):
    dtype = struct_dtype(struct)
    return [dtype.fields[name][1] for name in dtype.names], dtype.itemsize


def test_float_and_int_are_those_of_c():
    assert offsets(define_struct("T", n="uint32", scale="float", m="uint32")) == ([0, 4, 8], 12)
    assert bytes(define_struct("T", n="int")(n=-2)) == b"\xfe\xff\xff\xff"
    names = define_struct("T", a="half", b="fp16", c="bf16", d="fp32", e="std::uint32_t", f="unsigned  long")
    expected = ["float16", "float16", "bfloat16", "float32", "uint32", "uint64"]
    assert [member.name for member, _ in struct_dtype(names).fields.values()] == expected


@pytest.mark.skipif(not shutil.which("c++"), reason="needs a C++ compiler")
def test_each_c_name_has_the_size_and_kind_that_the_compiler_gives_it():
    not_in_cpp = ("_", "half", "fp", "bf", "float16", "float32", "float64")
    lines = ["#include <cstdint>", "#include <cstddef>", "#include <sys/types.h>", "#include <type_traits>"]
    for name in (name for name in C_TYPE_NAMES if not name.startswith(not_in_cpp)):
        dtype = struct_dtype(define_struct("T", a=name))["a"]
        facts = [
            f"sizeof({name}) == {dtype.itemsize}",
            f"std::is_floating_point<{name}>::value == {int(dtype.kind == 'f')}",
            f"std::is_signed<{name}>::value == {int(dtype.kind in 'if')}",
        ]
        lines.append(f'static_assert({" && ".join(facts)}, "{name}");')
    assert len(lines) > 35
    command = ["c++", "-fsigned-char", "-fsyntax-only", "-x", "c++", "-"]
    run_tool(command, input="\n".join(lines))


def test_the_macro_form_pads_structs_to_eight_bytes():
    for padding in "c", "macro":
        inner = define_struct("Inner", {"a": "uint32"}, padding=padding)
        fields = {"a": "uint32", "inner": inner, "b": "uint32", "c": "uint8", "d": ("uint16", 3)}
        assert offsets(define_struct("Outer", fields, padding="macro")) == ([0, 8, 16, 20, 22], 32)


@pytest.mark.parametrize(("pack", "expected"), [(1, ([0, 1], 9)), (2, ([0, 2], 10)), (8, ([0, 8], 16))])
def test_packing(pack, expected):
    packed = define_struct("Packed", {"a": "int8", "b": "int64"}, pack=pack)
    assert offsets(packed) == expected
    assert offsets(define_struct("Outer", tag="int8", inner=packed))[0] == [0, pack]
    assert packed.from_bytes(packed(b=-5)).b == -5


@pytest.mark.parametrize(
    "options",
    [{"pack": 3}, {"pack": 1, "padding": "macro"}, {"padding": "C++"}, {"b": "int8"}, {"defaults": 1}],
)
def test_bad_options_are_named(options):
    with pytest.raises(TilingError) as caught:
        define_struct("Bad", {"a": "int8"}, **options)
    assert caught.value.field == next(iter(options))


def test_the_names_of_options_can_name_fields():
    assert list(define_struct("T", pack="int8", padding="int8", members="int8")().to_dict()) == [
        "pack",
        "padding",
        "members",
    ]


def test_arrays_of_any_rank_are_row_major():
    struct = define_struct("T", cube=("uint8", (2, 3, 2)), rows=(("uint8", 2), 3))
    cube = np.arange(12).reshape(2, 3, 2)
    value = struct(cube=cube, rows=[[1], [2, 3]])
    assert bytes(value) == bytes([*range(12), 1, 0, 2, 3, 0, 0])
    assert value.to_dict() == {"cube": cube.tolist(), "rows": [[1, 0], [2, 3], [0, 0]]}
    assert value.diff(value.replace(rows=[[1], [2, 4]])) == {"rows[1][1]": (3, 4)}
    for rows in [1, 2], [[1, 2, 3]], [[1]] * 4:
        with pytest.raises(TilingError, match=r"^rows "):
            struct(rows=rows)


def test_an_enum_takes_members_names_and_any_number():
    struct = define_struct("T", wide=Mode, narrow=((Mode, "uint8"), 3))
    value = struct(wide=Mode.FAST, narrow=["FAST", "Mode::SLOW", 200])
    assert bytes(value) == bytes([7, 0, 0, 0, 7, 0, 200, 0])
    assert value.wide is Mode.FAST
    assert type(value.to_dict()["wide"]) is int
    with pytest.raises(TilingError, match="did you mean FAST"):
        struct(wide="fast")


def test_any_name_is_reached_by_subscript():
    names = ["lambda", "_pad", "check", "replace", "_fields", "_layout", "__class__", "__len__", "mro", "cls"]
    values = {name: index for index, name in enumerate(names)}
    value = define_struct("T", **dict.fromkeys(names, "int8"))(**values)
    value.check()
    assert {name: value[name] for name in names} == value.replace().to_dict() == values
    assert value._pad == 1
    with pytest.raises(TilingError, match="did you mean lambda"):
        value["lamda"]


def test_defaults():
    value = rich_struct()()
    assert (value.mode, value["lambda"], value.param.n_buffer_num) == (7, np.inf, 2)
    assert [(axis.length, axis.last) for axis in value.axes[0]] == [(1, True), (1, False)]


def test_a_large_struct_prints_as_a_table():
    struct = define_struct(
        "T", mode=Mode, scale="float", grid=("int8", (2, 2)), dims=("int64", 64), p=EleWiseParam
    )
    assert str(struct(mode=7, scale=0.1, dims=[3, 4])).splitlines()[:7] == [
        "T",
        "  mode              7 (FAST)",
        "  scale             0.1",
        "  grid[0]           0 0",
        "  grid[1]           0 0",
        "  dims              3 4 0 (x62)",
        "  p.tail_block_cnt  0",
    ]
    assert max(map(len, str(struct(dims=range(10**9, 10**9 + 64))).splitlines())) <= 112
    assert str(define_struct("Small", a="int8")()) == "Small(a=0)"


def test_the_dtype_reads_what_the_struct_wrote_and_is_a_copy():
    struct = rich_struct()
    record = np.frombuffer(struct(grid=[[], [0, 0, 1.5]]), struct_dtype(struct))[0]
    assert (record["grid"][1, 2], record["axes"]["length"].sum()) == (1.5, 4)
    struct_dtype(EleWiseParam).names = tuple("abcdefg")
    assert struct_dtype(EleWiseParam).names[0] == "tail_block_cnt"
    with pytest.raises(TypeError, match="a struct class"):
        struct_dtype(struct())


def test_a_struct_of_no_module_can_be_pickled():
    value = rich_struct()(grid=[[1, 2]])
    assert pickle.loads(pickle.dumps(value)) == copy.deepcopy(value) == value
    assert (
        output_of(f"import pickle; print(pickle.loads({pickle.dumps(value)!r}).grid[0])") == "(1.0, 2.0, 0.0)"
    )


def test_a_stored_pickle_opens():
    stored = (
        b'ccannops.tiling.struct_json\nunpickle_class\n(V[{"name":"T","size":2,"alignment":2,"fields":'
        b'[{"name":"a","offset":0,"type":"uint16"}]}]\ntR.'
    )
    assert pickle.loads(stored).from_bytes(b"\x05\x01") == define_struct("T", a="uint16")(a=261)


def test_a_layout_survives_json():
    struct = rich_struct()
    again = layout_from_json(json.loads(json.dumps(layout_to_json(struct), allow_nan=False)))
    assert again() == struct()
    assert (str(again()), layout_to_json(again)) == (str(struct()), layout_to_json(struct))
    assert type(again().param) is EleWiseParam
    assert again() != define_struct("Rich", data=("uint8", len(bytes(again())))).from_bytes(again())


def test_any_bits_survive_json():
    struct = define_struct("T", a=("double", 4), b=("float", 4), c=("half", 4), d=("bf16", 4), e=(Mode, 2))
    generator = random.Random(0)
    for _ in range(300):
        data = bytes(generator.choices([0, 0x7F, 0x7C, 0x80, 0xC0, 0xF0, 0xF8, 0xFF], k=72))
        text = json.dumps(values_to_json(struct, data), allow_nan=False)
        assert bytes(values_from_json(struct, json.loads(text))) == data


def one_struct(*fields, **changes):
    fields = [{"name": "a", "offset": 0, "type": "int32", **field} for field in fields]
    return {"name": "T", "size": 8, "alignment": 4, "fields": fields, **changes}


@pytest.mark.parametrize(
    ("layout", "cause"),
    [
        ([], "a list of 1 to"),
        ([one_struct(name="\x1b[2J")], "an identifier"),
        ([one_struct(size=2**40)], "size of T"),
        ([one_struct(alignment=3)], "power of two"),
        ([one_struct({"offset": 5})], "bytes 5 to 9"),
        ([one_struct({}, {"name": "b", "offset": 2})], "only 4 to 8 are free"),
        ([one_struct({}, {"offset": 4})], "two fields"),
        ([one_struct({"type": "object"})], "a.type"),
        ([one_struct({"type": 0})], "an earlier struct"),
        ([one_struct({"default": 2**40})], "a must be from"),
        ([one_struct({"colour": 1})], "no field 'colour'"),
        ([one_struct({"type": "float32", "enum": {"name": "E", "values": {"A": 1}}})], "not an integer"),
        ([one_struct({"shape": [2**30, 0]})], "2 million parts"),
        ([one_struct({}), *(one_struct({"type": index}) for index in range(40))], "nests more than"),
    ],
)
def test_a_bad_layout_is_refused(layout, cause):
    with pytest.raises(TilingError, match=cause):
        layout_from_json(layout)
