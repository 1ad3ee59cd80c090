"""Compiles the generated kernels for every level with GCC, and fails unless each hot loop is vectorised.

It takes GCC's own report, traced back to the Cython source, and then looks for the instructions in the assembly.
"""

import bisect
import re
import subprocess
import sys
import sysconfig
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

ROOT = Path(__file__).parents[1]
GENERATED = ROOT / "build/cython/cannops/_ext/_kernels_baseline.c"

HOT_FUNCTIONS = """
    load_bytes gcd_bytes load_integers load_small_floats load_large_floats wrap_into store_floats as_floats
    gcd_magnitudes euclid_rounds euclid_floats euclid_doubles reduce_tops balance reduce_pairs euclid_pairs
    sigmoid_group combine_run combine_bfloats scan_integers scan_exponents
    offsets_within read_keys add_cells round_limbs split_floats
""".split()  # noqa: SIM905

# Compiler, instructions that must appear, and hot functions that the level has no instructions for.
LEVELS = {
    "x86-64-v3": (
        ["x86_64-linux-gnu-gcc", "-march=x86-64-v3"],
        [
            r"vroundps.*ymm",
            r"vfnmadd\d+pd.*ymm",
            r"vpminub.*ymm",
            r"vdivps.*ymm",
            r"vcvtph2ps",
            r"vpsllvq.*ymm",
        ],
        {},
    ),
    "x86-64 baseline": (
        ["x86_64-linux-gnu-gcc"],
        [r"mulps", r"mulpd", r"pminub", r"divps"],
        {"split_floats": "SSE2 cannot shift each lane by its own count"},
    ),
    "aarch64": (
        ["aarch64-linux-gnu-gcc", "-march=armv8-a"],
        [
            r"frintx\s+v\d+\.4s",
            r"fmls\s+v\d+\.2d",
            r"umin\s+v\d+\.16b",
            r"fdiv\s+v\d+\.4s",
            r"fcvtl\s+v\d+\.4s",
        ],
        {},
    ),
}


def build_flags() -> list[str]:
    listed = re.search(r"(?s)\nFLAGS = \[(.*?)\n\]", (ROOT / "setup.py").read_text())[1]
    includes = [ROOT / "cannops/_ext", np.get_include(), sysconfig.get_path("include")]
    return [
        *re.findall(r'"(-[^"]+)"', listed),
        "-fopenmp",
        "-fPIC",
        "-w",
        *(f"-I{path}" for path in includes),
    ]


def function_starts() -> list[tuple[int, str]]:
    """The line of each function in the generated C, with its name in the Cython source."""
    pattern = re.compile(r"^static .*?_kernels_baseline_(\w+)\(.*\{$")
    lines = enumerate(GENERATED.read_text().splitlines(), 1)
    return [(number, found[1]) for number, line in lines if (found := pattern.match(line))]


def faults_of(level: str) -> list[str]:
    compiler, instructions, excused = LEVELS[level]
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder, "kernels.s")
        command = [*compiler, *build_flags(), "-fopt-info-vec-optimized", "-S", GENERATED, "-o", output]
        report = subprocess.run(command, capture_output=True, text=True, check=True).stderr
        assembly = output.read_text()
    starts = function_starts()
    lines = map(int, re.findall(rf"{GENERATED.name}:(\d+):\d+: optimized: loop vectorized", report))
    vectorised = {starts[bisect.bisect(starts, (line, "~")) - 1][1] for line in lines}
    faults = [f"{name} is scalar" for name in HOT_FUNCTIONS if name not in vectorised | excused.keys()]
    faults += [f"no {pattern}" for pattern in instructions if not re.search(pattern, assembly)]
    print(
        f"{level}: {'; '.join(faults) or 'vectorised'}", *(f"(not {k}: {why})" for k, why in excused.items())
    )
    return faults


if __name__ == "__main__":
    with ThreadPoolExecutor() as pool:
        sys.exit(any(list(pool.map(faults_of, LEVELS))))
