"""`read_header`: layouts and default values against g++, and the mapping that it returns."""

import pickle
import random
import shutil
import sys

import pytest

from cannops.tiling import TilingError, define_struct, read_header, struct_dtype
from cannops.tiling.rows import rows_of
from oracles import run_tool

pytest.importorskip("clang")
needs_compiler = pytest.mark.skipif(not shutil.which("c++"), reason="needs a C++ compiler")

# Prints a struct's size and alignment, the offset and size of some of its parts, and its default bytes.
SHOW = r"""
#include <cstdio>
#include <new>
#define PART(path) printf("%td %zu ", (char*)&value->path - memory, sizeof value->path);
#define SHOW(parts, ...) { using Shown = __VA_ARGS__; \
    alignas(Shown) static char memory[sizeof(Shown)]; \
    Shown* value = new (memory) Shown; \
    printf("%zu %zu ", sizeof(Shown), alignof(Shown)); parts \
    for (unsigned char byte : memory) printf("%02x", byte); \
    puts(""); }
"""

FEATURES = """
#pragma once
#include <array>
#include <cfloat>
#include <cstddef>
#include <cstdint>
#include <limits>
#define PAIR(name) int32_t name##Low = -1; int32_t name##High = 1;
namespace outer::inner {
constexpr int RANK = 2;
constexpr int twice(int n) { return 2 * n; }
enum class Mode : uint8_t { SLOW, FAST = 200 };
enum Sign { MINUS = -1, PLUS = 1 };
using Index = uint16_t;
typedef Index Pair[2];
struct Axis { int64_t length = 1; bool last = true; };
struct Scalars {
    char tag = 'x'; Mode mode = Mode::FAST; Sign sign = MINUS; float lambda = 1e-5f; double _pad{-0.0};
    uint64_t all = UINT64_MAX; int64_t least = std::numeric_limits<int64_t>::min(); float most = FLT_MAX;
    int16_t top = std::numeric_limits<int16_t>::max(); float endless = -std::numeric_limits<float>::infinity();
    const size_t count = twice(RANK), zero = 0; void* address = nullptr; PAIR(range)
};
struct Arrays {
    Pair pairs[RANK] = {{1, 2}, {3}}; int8_t cube[2][2][twice(1)] = {1, 2, 3}; uint32_t zeros[3] = {0};
    Axis axes[2] = {{7, false}}; Axis first{0}; Axis untouched[2]; std::array<Index, 3> sizes{{4, 5}};
};
class Methods {
    uint8_t hidden = 3;
    static constexpr int SIZE = 3;
public:
    Methods() = default;
    explicit Methods(int value) : hidden(value) {}
    int get() const { return hidden; }
    static int counter;
    int32_t values[SIZE] = {SIZE};
};
struct Constructed { constexpr Constructed() : a(5), b{6, 7} {} int8_t a; int32_t b[2]; };
struct Empty {};
struct Derived : Axis, Empty { bool reusesPadding = true; int32_t more = 9; };
struct Nesting {
    struct Part { int16_t a = 4; };
    Part part; struct { int8_t unnamed = 2; } named; struct { int64_t anonymous; }; Empty empty;
};
#pragma pack(push, 2)
struct Packed { char a = 1; int64_t b = -2; Axis axis; };
#pragma pack(pop)
struct __attribute__((packed)) Tight { char a; int32_t b = 3; };
struct alignas(32) Aligned { char a; alignas(16) char b = 2; Packed packed; };
template <int N, class T = int16_t> struct Ranked { T dims[N] = {N}; int8_t rank = N; };
using Ranked3 = Ranked<3>;
struct HoldsInstance { char a; Ranked<2, int64_t> ranked; };
}
extern "C" { typedef struct { int32_t a; char b; } CStyle; }
"""


def read(tmp_path, text, **options):
    path = tmp_path / "tiling.h"
    path.write_text(text)
    return read_header(path, **options)


def output_of_cpp(tmp_path, source):
    program = tmp_path / "program"
    command = ["c++", "-std=c++17", "-w", "-fno-access-control", "-x", "c++", "-", "-o", program]
    run_tool(command, input=source)
    return run_tool([program]).splitlines()


def assert_agrees_with_cpp(tmp_path, structs):
    calls, expected = [], []
    for name, struct in structs.items():
        rows = list(rows_of(struct))
        calls.append(f"SHOW({''.join(f'PART({row.path})' for row in rows)}, {name})")
        places = [number for row in rows for number in (row.offset, row.end - row.offset)]
        facts = [struct_dtype(struct).itemsize, struct._alignment, *places, bytes(struct()).hex()]
        expected.append((name, " ".join(map(str, facts))))
    source = f'#include "{tmp_path}/tiling.h"\n{SHOW}\nint main() {{ {"".join(calls)} }}'
    assert list(zip(structs, output_of_cpp(tmp_path, source), strict=True)) == expected


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("features")


@pytest.fixture(scope="module")
def features(folder):
    return read(folder, FEATURES)


@needs_compiler
def test_each_feature_has_the_layout_and_defaults_of_cpp(features, folder):
    assert list(features.refused) == ["outer::inner::Ranked"]
    assert len(features.structs) == 15
    assert_agrees_with_cpp(
        folder, {**features.structs, "outer::inner::Ranked<5, char>": features["Ranked<5, char>"]}
    )


def test_fields_keep_their_names_and_types(features):
    assert list(features["Derived"]().to_dict()) == ["length", "last", "reusesPadding", "more"]
    assert list(features["Nesting"]().to_dict()) == ["part", "named", "anonymous", "empty"]
    value = features["Scalars"](mode="SLOW")
    assert (value.mode.name, value.sign, value.all, value.rangeLow) == ("SLOW", -1, 2**64 - 1, -1)
    assert value["lambda"] == pytest.approx(1e-5)
    assert "mode=0, sign=-1," in repr(value)
    assert type(features["Arrays"]().first) is features["Axis"]


def test_the_mapping_has_plain_and_qualified_names(features):
    assert features["Part"] is features["Nesting::Part"] is features["::outer::inner::Nesting::Part"]
    assert {"Axis", "outer::inner::Axis", "CStyle"} <= dict(features).keys()
    assert len(features) == 29
    assert 3 not in features
    assert features.get("no such name") is None
    with pytest.raises(TilingError, match=r"declares no struct 'Arrayz'; did you mean \S*Arrays"):
        features["Arrayz"]
    with pytest.raises(TilingError, match="is a template; name an instance"):
        features["Ranked"]


def test_values_can_be_pickled(features):
    values = [struct() for struct in features.structs.values()]
    assert pickle.loads(pickle.dumps(values)) == values


def test_a_plain_name_must_be_unique(tmp_path):
    header = read(tmp_path, "namespace a { struct T { int x; }; } namespace b { struct T { char x; }; }")
    assert list(header) == ["a::T", "b::T"]
    with pytest.raises(TilingError, match="could be a::T or b::T"):
        header["T"]


def test_ascend_types_are_supplied_unless_the_header_has_its_own(tmp_path):
    text = "struct T { half a = 1.5; bfloat16_t b = 1.5; __gm__ uint8_t* c; __aicore__ void f(); };"
    assert bytes(read(tmp_path, text)["T"]()).hex() == "003ec03f" + "00" * 12
    assert struct_dtype(read(tmp_path, f"typedef short half; {text}")["T"])["a"] == "int16"


def test_a_default_that_only_a_constructor_knows_must_be_given(tmp_path):
    header = read(tmp_path, "struct T { T() { a = 4; } int a; }; struct Outer { int b = 1; T inner; };")
    assert header["T"].from_bytes(bytes(4)) == header["T"](a=0)
    assert header["Outer"](inner={"a": 2}).to_dict() == {"b": 1, "inner": {"a": 2}}
    for name in "T", "Outer":
        with pytest.raises(TilingError, match=r"needs (a|inner): only running"):
            header[name]()


SCALARS = [
    "bool",
    "char",
    "float",
    "double",
    *(f"{u}int{bits}_t" for u in ("", "u") for bits in (8, 16, 32, 64)),
]


def random_members(generator, earlier, max_rank):
    """Each member's type and shape."""
    for _ in range(generator.randint(1, 6)):
        nested = earlier and generator.random() < 0.25
        rank = generator.choice([0, 0, generator.randint(0, max_rank - 1 if nested else max_rank)])
        yield generator.choice(earlier if nested else SCALARS), [generator.randint(1, 3) for _ in range(rank)]


def as_spec(kind, shape, structs):
    return (structs.get(kind, kind), shape) if shape else structs.get(kind, kind)


@needs_compiler
def test_random_plain_structs(tmp_path):
    generator, lines, defined = random.Random(1), ["#include <cstdint>"], {}
    for index in range(120):
        members = list(random_members(generator, list(defined)[:25], 3))
        pack = generator.choice([None, None, 1, 2, 4, 8])
        lines += [f"#pragma pack({pack or ''})", f"struct S{index} {{"]
        for number, (kind, shape) in enumerate(members):
            initialiser = (
                f"{{{generator.randint(0, 1)}}}" if kind in SCALARS and generator.random() < 0.4 else ""
            )
            lines.append(f"{kind} m{number}{''.join(f'[{each}]' for each in shape)}{initialiser};")
        lines.append("};")
        specs = {f"m{number}": as_spec(*member, defined) for number, member in enumerate(members)}
        defined[f"S{index}"] = define_struct(f"S{index}", specs, pack=pack)
    header = read(tmp_path, "\n".join([*lines, "#pragma pack()\n"]))
    assert_agrees_with_cpp(tmp_path, {name: header[name] for name in defined})
    assert [struct_dtype(header[name]) for name in defined] == list(map(struct_dtype, defined.values()))


# The macro form as it works on the host: offsets are worked out by a constructor, member by member.
RUN_TIME_MACROS = r"""
#include <cstdint>
#include <cstdio>
struct Sized {
    size_t size = 0;
    size_t add(size_t boundary, size_t bytes) {
        while (size % boundary) ++size;
        return (size += bytes) - bytes;
    }
};
#define BEGIN_TILING_DATA_DEF(name) struct name : Sized { name() { add(8, 0); }
#define TILING_DATA_FIELD_DEF(type, name) size_t name = add(sizeof(type), sizeof(type));
#define TILING_DATA_FIELD_DEF_ARR(type, length, name) size_t name = add(sizeof(type), length * sizeof(type));
#define TILING_DATA_FIELD_DEF_STRUCT(type, name) size_t name = add(8, type().size);
#define END_TILING_DATA_DEF };
"""


@needs_compiler
def test_random_structs_in_the_macro_form(tmp_path):
    generator, lines, defined, prints = random.Random(2), ["#pragma pack(1)"], {}, []
    for name in (f"S{index}" for index in range(120)):
        members = list(random_members(generator, list(defined)[:25], 1))
        end = generator.choice(["", ";"])
        lines.append(f"BEGIN_TILING_DATA_DEF({name})")
        for number, (kind, shape) in enumerate(members):
            suffix = "_ARR" if shape else "_STRUCT" if kind in defined else ""
            lines.append(
                f"TILING_DATA_FIELD_DEF{suffix}({', '.join(map(str, [kind, *shape]))}, m{number}){end}"
            )
            prints.append(f'printf("%zu ", {name}().m{number});')
        lines.append(f"END_TILING_DATA_DEF{end}")
        prints.append(f'printf("%zu\\n", {name}().size);')
        specs = {f"m{number}": as_spec(*member, defined) for number, member in enumerate(members)}
        defined[name] = define_struct(name, specs, padding="macro")
    text = "\n".join(lines)
    expected = output_of_cpp(tmp_path, f"{RUN_TIME_MACROS}\n{text}\nint main() {{ {''.join(prints)} }}")
    for structs in read(tmp_path, f'#include "register/tilingdata_base.h"\n{text}').structs, defined:
        dtypes = map(struct_dtype, structs.values())
        found = [[*(offset for _, offset in dtype.fields.values()), dtype.itemsize] for dtype in dtypes]
        assert found == [list(map(int, line.split())) for line in expected]


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)


def test_includes_are_found_beside_the_header_in_a_root_and_by_their_tail(tmp_path):
    files = {
        "op/host/tiling.h": '#include "../a.h"\n#include <b.h>\n#include "../../lib/c.h"\nstruct T { A a; B b; C c; };',
        "op/a.h": "struct A { char x; };",
        "root/b.h": "struct B { char x[2]; };",
        "root/deep/b.h": "struct B { char x[20]; };",
        "root/deep/er/lib/c.h": "struct C { char x[4]; };",
        "root/tests/lib/c.h": "struct C { char mock; };",
        "root/other/c.h": "struct C { char x[40]; };",
    }
    write(tmp_path, files)
    header = read_header(tmp_path / "op/host/tiling.h", include=tmp_path / "root")
    assert (list(header), len(bytes(header["T"]())), len(bytes(header["C"]()))) == (["A", "T"], 7, 4)

    write(tmp_path, {"root/second/lib/c.h": "struct C { long x; };"})
    with pytest.raises(TilingError, match=r"c\.h \(could be \S*deep/er/lib/c.h or \S*second/lib/c.h\)"):
        read_header(tmp_path / "op/host/tiling.h", include=[tmp_path / "root"])["T"]


def test_a_projects_own_header_may_have_a_standard_name(tmp_path):
    write(tmp_path, {"limits.h": "#define RANK 2", "config": "#define SIZE 3"})
    text = (
        '#include "limits.h"\n#include "config"\n#include "stdint.h"\n#ifndef RANK\n#define RANK 8\n#endif\n'
    )
    assert len(bytes(read(tmp_path, text + "struct T { int8_t a[RANK][SIZE]; };")["T"]())) == 6


LIBRARY_STRUCT = """
BEGIN_TILING_DATA_DEF(CubeTiling)
TILING_DATA_FIELD_DEF_ARR(int32_t, 3, sizes);
END_TILING_DATA_DEF;
"""


def test_the_librarys_structs_come_from_an_install_in_both_forms(tmp_path, monkeypatch):
    installed = "cann/aarch64-linux/ascendc/include/highlevel_api"
    files = {
        f"{installed}/lib/tiling_api.h": f"namespace optiling {{{LIBRARY_STRUCT}}}",
        f"{installed}/kernel_tiling/kernel_tiling.h": "struct CubeTiling { int32_t sizes[3]; };",
    }
    write(tmp_path, files)
    host = """#include "tiling/tiling_api.h"
        namespace optiling {
        BEGIN_TILING_DATA_DEF(T) TILING_DATA_FIELD_DEF_STRUCT(CubeTiling, cube) END_TILING_DATA_DEF
        }"""
    monkeypatch.setenv("ASCEND_HOME_PATH", str(tmp_path / "cann"))
    assert len(bytes(read(tmp_path, host)["T"]())) == 16
    assert len(bytes(read(tmp_path, "struct T { CubeTiling cube; };")["T"]())) == 12


def test_the_kernels_header_is_made_from_the_librarys_sources(tmp_path):
    write(tmp_path, {"devkit/include/adv_api/cube/cube_tilingdata.h": LIBRARY_STRUCT})
    text = '#include "kernel_tiling/kernel_tiling.h"\nstruct T { char a; AscendC::tiling::CubeTiling cube; };'
    assert struct_dtype(read(tmp_path, text, include=tmp_path / "devkit")["T"]).fields["cube"][1] == 4


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.replace("\n", "\r\n").encode("gbk"),
        lambda text: text.encode().replace(b"//", b"//\x1b[2J\xff"),
    ],
    ids=["byte order mark", "GBK and CRLF", "control characters"],
)
def test_a_header_may_be_saved_in_any_way(tmp_path, save):
    text = '#include <cstdint>\n// 切分 "\n#define N \\\n 2\n'
    text += "struct T { /* 行 { */ int16_t a[N] = {3}; };\nstruct U { X x; };"
    (tmp_path / "切分.h").write_bytes(save(text))
    header = read_header(tmp_path / "切分.h")
    assert header["T"]().a == (3, 0)
    assert "切分.h:6: unknown type name 'X'" in header.refused["U"]


def test_without_libclang_the_error_says_what_to_install(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "clang", None)
    with pytest.raises(ImportError, match=r"pip install 'cannops\[headers\]'"):
        read(tmp_path, "")
