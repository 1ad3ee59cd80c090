"""Fuzzes the readers of plan files, blob texts, logs, manifests, binaries and case folders with atheris.

A reader may accept an input, or refuse it with a documented error that cannops itself raises. Any other
exception, a hang or a blow-up of memory fails the run, and the input is kept in build/fuzz/ for --replay.
Small plans and cases are also run.
"""

import argparse
import contextlib
import copy
import dis
import io
import itertools
import json
import linecache
import random
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import traceback
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import atheris
import numpy as np

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT / "tests"))

with atheris.instrument_imports(include=["cannops"]), contextlib.redirect_stderr(io.StringIO()):
    import cannops
    from cannops import cli
    from cannops.npu import NpuUnavailable, _builds, _checks, _manifest
    from cannops.testing.cases import Case
    from cannops.testing.subjects import COMPUTES, PlanSubject
    from cannops.tiling import LaunchPlan, TilingError, read_log
    from cannops.tiling.blobs import FORMS, BlobSource
    from cannops.tiling.dumps.tensors import read_tensors
    from cannops.tiling.plan import STRUCTS

from npu import elf, harness  # noqa: E402

from plog import VERSIONS, Failure  # noqa: E402

FINDINGS = ROOT / "build" / "fuzz"
LIMITS = ["-timeout=10", "-rss_limit_mb=2048", "-max_len=16384"]
SMALL = 4096  # the most elements per operand of what is run

OWN_OPERATOR_PLAN = Path(__file__).resolve().parents[1] / "tests/data/plan_v2.json"
PLANS = [
    "gcd 2,3 3 --dtype int32 --soc 910B4",
    "gcd 2,1,4 3,1 --dtype int8 --x2-dtype float32 --y-dtype int8 --soc 8,65536",
    "sparse_bincount 12 3,9 5 --weighted --deterministic --precise --soc 950PR_9599",
    "sparse_bincount 6 9 4 --values-dtype int64 --soc 950PR_9599",
    "elewise 70 --inputs float16,float16 --outputs float16 --soc 310P3",
]
CASES = ["tadd --shape 2,16,16 --dtype int16 --order NZ --valid 3,9", "sigmoid --shape 9 --dtype float32"]
parser = cli.build_parser()


def command(line: str) -> int:
    """Runs a command, without the handler that turns its errors into messages."""
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        args = parser.parse_args(shlex.split(line))
        return int(args.execute(args))


def is_deliberate(error: BaseException) -> bool:
    """Whether a `raise` in cannops made it, and not some call that was handed unchecked data."""
    last = error.__traceback__
    while last and last.tb_next:
        last = last.tb_next
    assert last is not None
    code = last.tb_frame.f_code
    if code.co_name == "naming_file" and error.__context__:  # it only rewords an error
        return is_deliberate(error.__context__)
    if code.co_filename.endswith(".pyx"):  # a compiled frame has no bytecode, but knows its line
        return linecache.getline(str(ROOT / code.co_filename), last.tb_lineno).lstrip().startswith("raise ")
    raised_here = dis.opname[code.co_code[last.tb_lasti]] == "RAISE_VARARGS"
    return raised_here and Path(code.co_filename).is_relative_to(Path(cannops.__file__).parent)


@contextlib.contextmanager
def may_raise(*documented: type[Exception]) -> Iterator[None]:
    try:
        yield
    except OSError:  # a file that the input names cannot be read
        if OSError not in documented:
            raise
    except documented as error:
        if not is_deliberate(error):
            traceback.print_exception(error.__context__ or error)
            raise


def is_small(*operands: Any) -> bool:
    return all(operand.size <= SMALL for operand in operands)


def plan_files() -> Iterator[Path]:
    for line in PLANS:
        command(f"plan {line} -o plan.json")
        yield Path("plan.json")


def plan_seeds() -> Iterator[bytes]:
    yield from (path.read_bytes() for path in plan_files())
    yield OWN_OPERATOR_PLAN.read_bytes()


def fuzz_plan(data: bytes) -> None:
    plan = None
    with may_raise(TilingError):
        plan = LaunchPlan.from_json(data)
    if plan is None:
        return
    assert LaunchPlan.from_json(plan.to_json()) == plan
    with may_raise(TilingError):
        plan.tiling.check()
    if not is_small(*plan.inputs, *plan.outputs):
        return
    for compute in ["add", "sigmoid"] if plan.op == "elewise" else [None]:
        with may_raise(TypeError, ValueError, MemoryError):
            case = Case.of(PlanSubject(plan, compute))
            case.subject.execute(case.sample_inputs())
    with may_raise(TypeError, ValueError, MemoryError), np.errstate(all="ignore"):
        inputs = [np.full(shape, 5, dtype) for _, shape, dtype in plan.inputs]
        cannops.run(plan, *inputs, compute=(lambda *tiles: tiles[0]) if plan.op == "elewise" else None)


OD_OPTIONS = ["", "-Ax -tx1z", "-An -v -tx8", "-An -td4"]
DUMPS = [
    "00000000: 0400 0000 0000 0000 0100 0000 0000 0000  ................\n00000010: 0100 0000 0000 0000  ........",
    "00000000: 00000041 00000000 00000001  A...........\n0000000c: 00000000 00000001 00000000  ............",
    "0x4020 <t>:\t4\t1\n0x4030 <t+16>:\t1\n",
    "const uint32_t t[] = {0x4u, 0, 1, 0, /* rank */ 1, 0};",
]


def blob_seeds() -> Iterator[bytes]:
    """The first two bytes choose the form and the offset."""
    for path in plan_files():
        tiling = LaunchPlan.load(path).tiling
        raw = bytes(tiling)
        words = np.frombuffer(raw, "<u4" if len(raw) % 8 else "<u8").tolist()
        log = "[AIC_INFO] args(0 to 4) after execute:" + ", ".join(map(hex, words))
        texts = [
            raw.hex(" ", 4),
            " ".join(map(str, words)),
            log,
            repr(tiling),
            repr(raw),
            repr(np.array(words)),
        ]
        texts += [subprocess.check_output(["od", *each.split()], input=raw).decode() for each in OD_OPTIONS]
        texts += [tiling.dump()] if hasattr(tiling, "dump") else DUMPS
        for blob in raw, log.encode("utf-16"), *map(str.encode, texts):
            yield b"\0\0" + blob


def fuzz_blob(data: bytes) -> None:
    form, offset = data[:2].ljust(2, b"\0")
    forms = (None, *FORMS)
    for struct in STRUCTS.values():
        for blob in data[2:], data[2:].decode(errors="surrogateescape"):
            with may_raise(TilingError):
                tiling = struct.parse(blob, forms[form % len(forms)], offset=offset - 1 if offset else None)
                assert struct(**tiling.to_dict()) == tiling
                tiling.check()


def log_seeds() -> Iterator[bytes]:
    first, second = Failure(bytes(range(24))), Failure(bytes(range(208)), task=2)
    for version in VERSIONS:
        yield "".join(version(first)).encode()
        yield "".join(line for line in version(second) + version(first) if "AIC_INFO" in line).encode()
    header = b"[AIV Block 0] DumpTensor: desc=1, addr=0, data_type=%s, position=UB, dump_size=3\n"
    yield header % b"int64" + b"[4, 1, \n1]\n" + header % b"float16" + b"[[1.500000,nan],\n[-2.000000,-]]\n"


def fuzz_log(data: bytes) -> None:
    launches = []
    with may_raise(TilingError):
        launches = read_log(data)
    for launch in launches:
        assert all(str(value).isprintable() for value in launch.summary().values())
    with may_raise(TilingError):
        source = BlobSource(data)
        for struct, offset in itertools.product(STRUCTS.values(), [None, 40]):
            with may_raise(TilingError):
                struct.from_bytes(source.find(struct, offset=offset, launch=len(launches) or None).data)
        for tensor in read_tensors(data):
            with may_raise(TilingError):
                tensor.array()


def manifest_seeds() -> Iterator[bytes]:
    """The vendor's build writes manifests, so these are the tests' own."""
    yield harness.write_gcd(Path(), debugOptions="", debugBufSize=0).read_bytes()
    yield harness.write_bincount(Path(), keys=8).read_bytes()
    yield harness.write_sum(Path(), initial_value=1.5).read_bytes()


def fuzz_manifest(data: bytes) -> None:
    path = Path("kernel.json")
    path.write_bytes(data)
    with may_raise(ValueError, NpuUnavailable, OSError):
        manifest = _manifest.read_manifest(path)
        for plan in LAUNCHED:
            with may_raise(NpuUnavailable):
                _checks.check_build(manifest, plan)
        assert b"\0" not in manifest.name.encode()  # as the runtime receives it
        cannops.npu.inspect(path)
        _builds.operator_build(manifest, LAUNCHED[0].soc)


def binary_seeds() -> Iterator[bytes]:
    records = elf.core_record(elf.VECTOR) + elf.record(14, "B3xQ", 0, 1) + elf.record(16, "IQ", 3, 24)
    image = elf.device_binary(elf.Function("k_1", 24, records), elf.Function("_Z1mPh_mix_aic", 8))
    yield from (image, elf.host_library(image, harness.VECTOR_MAGIC), elf.cmake_library({0: image, 1: image}))


def fuzz_binary(data: bytes) -> None:
    path = Path("kernel.o")
    path.write_bytes(data)
    with may_raise(ValueError, NpuUnavailable):
        for kernel in cannops.npu.inspect(path):
            assert kernel.name.isprintable()
        _builds.direct_build(path, LAUNCHED[0].soc, "m", None, mixed=False)


LAUNCHED = [
    cannops.tiling.plan_gcd(4, 4, "int32", soc="910B4"),
    cannops.tiling.plan_sparse_bincount(4, 4, 4, soc="950PR_9599"),
    cannops.tiling.plan_elewise(4, ["int32"] * 2, ["int32"], soc="910B4"),
]

# A folder is one input: each file's name, a newline and its contents, with this between files.
NEXT_FILE = b"\n--next file--\n"


def case_seeds() -> Iterator[bytes]:
    def packed(arguments: str) -> Iterator[bytes]:
        folder = Path("seed")
        command(f"case {arguments} -o {folder}")
        yield pack(folder)
        case = Case.load(folder)
        paths = case.input_files(folder)
        np.save(paths[0].with_suffix(".npy"), case.read_inputs(paths)[0])
        paths[0].unlink()
        yield pack(folder)
        shutil.rmtree(folder)

    def pack(folder: Path) -> bytes:
        return NEXT_FILE.join(path.name.encode() + b"\n" + path.read_bytes() for path in folder.iterdir())

    for path in plan_files():
        yield from packed(f"{path} --compute add" if LaunchPlan.load(path).op == "elewise" else str(path))
    for arguments in CASES:
        yield from packed(arguments)


def fuzz_case(data: bytes) -> None:
    folder = Path("case")
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    for file in data.split(NEXT_FILE):
        name, _, contents = file.partition(b"\n")
        if re.fullmatch(rb"\w{1,30}\.\w{1,4}", name):
            (folder / name.decode()).write_bytes(contents)
    with may_raise(TypeError, ValueError, MemoryError, OSError):
        case = Case.load(folder)
        list(map(str, case.tolerances))
        if is_small(*case.subject.inputs, *case.subject.outputs):
            command(f"run {folder}")
            command(f"compare {folder}")
            command(f"compare {folder} --json")


TARGETS: dict[str, tuple[Callable[[], Iterator[bytes]], Callable[[bytes], None]]] = {
    "plan": (plan_seeds, fuzz_plan),
    "blob": (blob_seeds, fuzz_blob),
    "log": (log_seeds, fuzz_log),
    "manifest": (manifest_seeds, fuzz_manifest),
    "binary": (binary_seeds, fuzz_binary),
    "case": (case_seeds, fuzz_case),
}

NUMBERS = [
    *range(-1, 10),
    16,
    32,
    64,
    65535,
    2**31 - 1,
    2**31,
    2**32 - 1,
    2**40,
    2**62,
    2**63 - 1,
    -(2**63),
    2**64,
]
NAMES = "bool uint8 int8 int16 int32 int64 uint64 float16 bfloat16 float32 float64 ND DN ZN ZZ tmin".split()  # noqa: SIM905
ODDITIES = [
    *(None, True, 0.5, 1e308, 10**400, float("nan"), float("inf"), {}, [], [[]], [1] * 70, [0, 2**62]),
    *("", "\0", "\ud800", "é", "x" * 300, "..", "a/b", "i4,i4", "(2,)i4", ">i4", "a", "O", "golden"),
]


def mutate_json(text: bytes, rng: random.Random) -> bytes:
    """Changes values and keeps the syntax, which changes to single bytes seldom do."""
    root = [json.loads(text)]
    places: list[tuple[Any, Any]] = [(root, 0)]
    for parent, key in places:  # it grows as it is read
        if isinstance(node := parent[key], dict | list):
            places += [(node, each) for each in (node if isinstance(node, dict) else range(len(node)))]
    parent, key = rng.choice(places)
    old, roll = parent[key], rng.random()
    if roll < 0.05 and parent is not root:
        del parent[key]
    elif roll < 0.1 and isinstance(parent, list):
        parent.append(old)
    elif roll < 0.2:
        source, source_key = rng.choice(places)
        parent[key] = copy.deepcopy(source[source_key])
    else:
        alike = {int: NUMBERS, str: [*NAMES, *COMPUTES, *STRUCTS]}.get(type(old), ODDITIES)
        parent[key] = rng.choice(ODDITIES if roll < 0.4 else alike)
        if roll > 0.9:  # a file repeats its shapes and dtypes, and they must agree to get any further
            new = parent[key]
            for other, other_key in places:
                if other[other_key] == old:
                    other[other_key] = new
    return json.dumps(root[0]).encode()


def mutate(data: bytes, max_size: int, seed: int) -> bytes:
    rng, files = random.Random(seed), data.split(NEXT_FILE)
    odds = [{b"json": 8, b"npy": 8}.get(each.partition(b"\n")[0].rpartition(b".")[2], 1) for each in files]
    (index,) = rng.choices(range(len(files)), odds)
    start = files[index].find(b"\n") + 1 if len(files) > 1 else 0
    name, contents = files[index][:start], files[index][start:]
    try:
        changed = mutate_json(contents, rng) if rng.random() < 0.8 else None
    except (ValueError, RecursionError):
        changed = None
    if changed is None:  # data files are refused unless they keep their length
        changed = atheris.Mutate(contents, max(len(contents), 1) if name and rng.random() < 0.8 else max_size)
    files[index] = name + changed
    return NEXT_FILE.join(files)[:max_size]


def work(target: str, options: list[str]) -> None:
    """Hands this process to libFuzzer, which ends it. The working folder is scratch."""
    seeds, fuzz = TARGETS[target]
    corpus = Path("corpus")
    corpus.mkdir()
    for number, seed in enumerate(seeds()):
        (corpus / str(number)).write_bytes(seed)
    warnings.filterwarnings("error", module="cannops")
    cannops.set_num_threads(1)
    atheris.Setup([sys.argv[0], *LIMITS, *options], fuzz, custom_mutator=mutate)
    atheris.Fuzz()


def main() -> int:
    if sys.argv[1:2] == ["--worker"]:
        work(sys.argv[2], sys.argv[3:])
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("target", nargs="?", choices=TARGETS, help="default: each in turn")
    arguments.add_argument("--seconds", type=int, default=60, help="per target; default: 60")
    arguments.add_argument("--replay", type=Path, metavar="FILE", help="run one input of the target instead")
    args = arguments.parse_args()
    if args.seconds < 1 or (args.replay and not args.target):
        arguments.error("--seconds must be at least 1, and --replay needs a target")

    FINDINGS.mkdir(parents=True, exist_ok=True)
    failed = False
    for target in [args.target] if args.target else TARGETS:
        options = [f"-max_total_time={args.seconds}", f"-artifact_prefix={FINDINGS / target}-", "corpus"]
        worker = [sys.executable, str(Path(__file__).resolve()), "--worker", target]
        worker += [str(args.replay.resolve())] if args.replay else options
        with tempfile.TemporaryDirectory() as scratch:
            done = subprocess.run(worker, cwd=scratch, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
        lines = done.stdout.decode(errors="replace").splitlines()
        if done.returncode:
            failed = True
            print(*(line for line in lines if not re.match(r"#|INFO:|WARNING: Failed", line)), sep="\n")
        print(f"{target}: {'FAILED' if done.returncode else lines[-1]}", flush=True)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
