"""Controls for the stand-in runtime in standin/, and the kernel files that it can load."""

import ctypes
import hashlib
import json
import os
import shlex
import subprocess
from pathlib import Path
from typing import Any, NamedTuple

from cannops.npu import _acl, _device

A2, A5 = "Ascend910B4", "Ascend950PR_9599"
VECTOR_CORES = {A2: 40, A5: 72}
VECTOR_MAGIC = 0x41415246
FAULT, TIMED_OUT, DRIVER_ERROR = 507035, 507046, 507899

SAME = ["uint8", "int8", "int16", "int32", "int64", "float16", "bfloat16", "float32"]
MIXED = [("uint8", "bfloat16"), ("int8", "float32"), ("int16", "float16")]
GCD_SIGNATURES = [(a, a, a) for a in SAME] + [(a, b, a) for a, b in MIXED] + [(b, a, a) for a, b in MIXED]


class Launch(NamedTuple):
    number: int
    key: int
    blocks: int
    schedule_mode: int
    dynamic_ub: int


def compile_library(path: Path, *sources: Path) -> Path:
    compiler = shlex.split(os.environ.get("CC", "cc"))
    flags = ["-std=gnu11", "-O1", "-shared", "-fPIC", "-pthread"]
    # A sanitizer that is preloaded for Python's sake would report the compiler's own leaks.
    environment = {name: value for name, value in os.environ.items() if name != "LD_PRELOAD"}
    subprocess.run([*compiler, *flags, *sources, "-lm", "-o", path], check=True, env=environment, timeout=600)
    return path


class StandIn:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.c = ctypes.CDLL(str(path))
        self.c.standin_calls.restype = self.c.standin_take_violations.restype = ctypes.c_char_p

    def boot(self, soc: str = A2) -> None:
        """Ends what has run so far, which must have left nothing behind, and starts as chip `soc`."""
        self.shut_down()
        self.c.standin_reset(soc.encode(), VECTOR_CORES.get(soc, 8))

    def shut_down(self) -> None:
        """Does what the end of the process would."""
        try:
            while _device._shared:
                _device._shared.popitem()[1].close()
        finally:
            while _acl._outcomes:
                if isinstance(outcome := _acl._outcomes.popitem()[1], _acl.Runtime):
                    outcome.finalize()
            violations, held = self.take_violations(), self.held
            self.wipe()
        assert violations == ""
        assert held == 0, "handles were leaked"

    def wipe(self) -> None:
        self.c.standin_reset(A2.encode(), VECTOR_CORES[A2])

    def fail(self, function: str, status: int = DRIVER_ERROR, *, skip: int = 0) -> None:
        self.c.standin_fail(function.encode(), skip, status)

    def take_violations(self) -> str:
        return self.c.standin_take_violations().decode()

    @property
    def logged_errors(self) -> int:
        """The calls for which the real runtime would write an error to the user's log."""
        return self.c.standin_logged_errors()

    @property
    def held(self) -> int:
        """Initialisations, open devices, streams, allocations, binaries and events."""
        return self.c.standin_held()

    @property
    def calls(self) -> list[str]:
        return self.c.standin_calls().decode().split()

    @property
    def last_launch(self) -> Launch:
        facts = (ctypes.c_uint64 * 5)()
        self.c.standin_last_launch(facts)
        return Launch(*facts) if facts[0] else Launch(0, 0, 0, 0, 0)

    def current_context(self) -> int | None:
        context = ctypes.c_void_p()
        self.c.aclrtGetCurrentContext(ctypes.byref(context))
        return context.value


def write_binary(path: Path, kernel: str, *dtypes: str, keys: int = 0, sync: bool = False) -> Path:
    """A binary for `kernel` of kernels.c, whose symbol is the file's stem."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"STANDIN {VECTOR_MAGIC:x} {kernel} {path.stem} {keys} {sync:d} {' '.join(dtypes)}")
    return path


def write_manifest(binary: Path, dtypes: list[str], tiling_size: int, keys: int, **changes: Any) -> Path:
    """The manifest of an operator build whose last tensor is its output."""
    tensors = [
        {"name": f"t{i}", "dtype": name, "format": "ND", "shape": [-2]} for i, name in enumerate(dtypes)
    ]
    manifest = {
        "binFileName": binary.stem,
        "binFileSuffix": ".o",
        "blockDim": -1,
        "coreType": "VectorCore",
        "intercoreSync": 0,
        "kernelName": binary.stem,
        "magic": "RT_DEV_BINARY_MAGIC_ELF_AIVEC",
        "opParaSize": tiling_size + 8,
        "sha256": hashlib.sha256(binary.read_bytes()).hexdigest(),
        "supportInfo": {"inputs": tensors[:-1], "outputs": tensors[-1:], "opMode": "dynamic"},
    }
    if keys:
        manifest["kernelList"] = [{"kernelName": f"{binary.stem}_{key}"} for key in range(keys)]
    path = binary.with_suffix(".json")
    path.write_text(json.dumps(manifest | changes))
    return path


def write_gcd(folder: Path, dtypes: tuple[str, ...] = ("int32",) * 3, **changes: Any) -> Path:
    name = "Gcd_" + hashlib.sha256(repr(dtypes).encode()).hexdigest()[:32]
    binary = write_binary(folder / f"{name}.o", "gcd", *dtypes, keys=1)
    return write_manifest(binary, list(dtypes), 208, 1, **changes)


def write_bincount(folder: Path, values: str = "int32", *, keys: int = 32, kernel: str = "bincount") -> Path:
    binary = write_binary(folder / f"SparseBincount_{values}.o", kernel, values, values, keys=keys, sync=True)
    dtypes = ["int64", values, "int64", values, "float32", "float32"]
    entries = [{"kernelName": f"{binary.stem}_{key}_mix_aiv"} for key in range(keys)]
    return write_manifest(binary, dtypes, 24, keys, coreType="MIX", intercoreSync=1, kernelList=entries)


def install_kernels(root: Path) -> Path:
    for signature in GCD_SIGNATURES:
        write_gcd(root / "ascend910b" / "gcd", signature)
    for values in "int32", "int64":
        write_bincount(root / "ascend950" / "sparse_bincount_apt", values)
    add = write_binary(root / "add" / "AddCustom.o", "atvc_operator", "float32", keys=1)
    write_manifest(add, ["float32"] * 3, 28, 1)
    write_manifest(write_binary(root / "affine" / "Affine.o", "affine"), ["float32"] * 2, 24, 0)
    write_binary(root / "add_direct.o", "atvc_direct", "float32")
    write_binary(root / "add_scaled.o", "atvc_scaled", "float32")
    write_binary(root / "tadd.o", "pto_tadd", "float32")
    write_binary(root / "echo.o", "echo")
    write_binary(root / "broken.o", "broken")
    return root


def load_bare(device: Any, path: Path, **options: Any) -> Any:
    return device.load(path, name=path.stem, magic=VECTOR_MAGIC, **options)
