"""A kernel test from plan to comparison, which passes a sound kernel and catches a faulty one.

Each `cannops(...)` line is also a shell command. The CPU stands in for the device; with an NPU, pass
`--device npu` to `run`, or let your own host program read the case's files and write output.bin.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from cannops.testing import assert_close

with tempfile.TemporaryDirectory() as folder:

    def cannops(command: str) -> int:
        print(f"\n$ cannops {command}", flush=True)
        return subprocess.run([sys.executable, "-m", "cannops", *command.split()], cwd=folder).returncode

    assert cannops("plan gcd 64,1000 1000 --dtype int32 --soc Ascend910B4 -o plan.json") == 0
    assert cannops("case plan.json -o case") == 0
    assert cannops("run case --device cpu") == 0
    assert cannops("compare case") == 0

    # The files are plain arrays, and pytest can make the same comparison.
    case = Path(folder, "case")
    output = np.fromfile(case / "output.bin", "<i4")
    assert_close(output, np.fromfile(case / "golden.bin", "<i4"))

    # A kernel that drops its last three elements is right 99.995% of the time, and fails.
    output[-3:] = 0
    output.tofile(case / "output.bin")
    assert cannops("compare case") == 1
