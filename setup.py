"""Builds the Cython extensions: the shared modules once, the kernels once per instruction-set level."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy
from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

SOURCES = Path("cannops/_ext")

# Kernel module -> the flags of its level. A level whose flags the compiler refuses is left out.
LEVELS = {
    "_kernels_baseline": [],
    "_kernels_x86_64_v3": ["-march=x86-64-v3"],
}

# CFLAGS replaces Python's own flags, so all that the kernels rely on is spelled out.
FLAGS = [
    "-O3",
    "-g0",
    "-fno-strict-aliasing",  # kernels view one buffer as floats and as bits
    "-fno-math-errno",
    "-fno-trapping-math",  # lets a float select vectorise
    "-ffp-contract=off",  # a multiply-add is fused only where the source says so
]

# Taken where the compiler knows them.
OPTIONAL_FLAGS = [
    "-mstringop-strategy=libcall",  # GCC's inline `rep movs` is slow for a few hundred bytes
]

OPENMP_PROBE = "#include <omp.h>\nint probe(void) { return omp_get_max_threads(); }\n"


class BuildExtensions(build_ext):
    """Asks the compiler what it supports, then builds in parallel."""

    def accepts(self, flags: list[str], source: str = "int probe;\n") -> bool:
        with tempfile.TemporaryDirectory() as folder:
            probe = Path(folder, "probe.c")
            probe.write_text(source)
            command = [*self.compiler.compiler_so, *flags, "-shared", probe, "-o", probe.with_suffix(".so")]
            return subprocess.run(command, capture_output=True, check=False).returncode == 0

    def build_extensions(self) -> None:
        threading = ["-fopenmp"]
        if not self.accepts(threading, OPENMP_PROBE):
            threading = []
            print(
                "warning: this compiler has no OpenMP, so cannops will run on one thread. "
                "Use GCC, or install Clang's libomp, and build again.",
                file=sys.stderr,
            )
        self.extensions = [each for each in self.extensions if self.accepts(each.extra_compile_args)]
        if not self.extensions:
            sys.exit("error: cannops needs a working C compiler, GCC or Clang")
        optional = [flag for flag in OPTIONAL_FLAGS if self.accepts([flag, "-Werror"])]
        for extension in self.extensions:
            extension.extra_compile_args += threading + optional
            extension.extra_link_args += threading
        self.parallel = self.parallel or min(os.cpu_count() or 1, 4)
        super().build_extensions()


def extension(source: Path) -> Extension:
    return Extension(
        f"cannops._ext.{source.stem}",
        [str(source)],
        include_dirs=[str(SOURCES), numpy.get_include()],
        define_macros=[("NPY_NO_DEPRECATED_API", "NPY_1_7_API_VERSION"), ("CYTHON_CLINE_IN_TRACEBACK", "0")],
        extra_compile_args=FLAGS + LEVELS.get(source.stem, []),
        depends=[str(header) for header in SOURCES.glob("*.h")],
    )


setup(
    cmdclass={"build_ext": BuildExtensions},
    ext_modules=cythonize(
        [extension(source) for source in sorted(SOURCES.glob("*.pyx"))],
        build_dir="build/cython",
        compiler_directives={
            "language_level": 3,
            "boundscheck": False,
            "wraparound": False,
            "cdivision": True,
            "auto_pickle": False,
            "autotestdict": False,
        },
    ),
)
