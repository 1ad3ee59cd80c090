"""Finding the library, statuses, and living in a process with other users of the runtime."""

import ctypes
import os
import pickle
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from npu.harness import compile_library

from cannops import npu
from cannops.npu import _acl
from cannops.tiling import plan_elewise


def test_a_missing_library_is_named(standin, monkeypatch, tmp_path):
    monkeypatch.setenv("CANNOPS_ACL_LIBRARY", str(tmp_path / "absent.so"))
    assert not npu.is_available()
    with pytest.raises(npu.NpuUnavailable, match=r"(?s)set_env\.sh.*absent\.so"):
        npu.Device()


def test_bare_names_are_tried_before_the_install(standin, monkeypatch):
    monkeypatch.delenv("CANNOPS_ACL_LIBRARY")
    monkeypatch.setenv("ASCEND_HOME_PATH", "/cann")
    assert list(_acl.library_candidates())[:5] == [
        "libacl_rt.so",
        "libascendcl.so",
        "/cann/lib64/libacl_rt.so",
        "/cann/lib64/libascendcl.so",
        "/usr/local/Ascend/cann/lib64/libacl_rt.so",
    ]


def test_the_search_goes_on_to_the_next_candidate(standin, tmp_path):
    runtime = _acl.start_runtime((str(tmp_path / "absent.so"), str(standin.path)))
    assert runtime.fetch("aclrtGetDeviceCount", ...) == 2
    runtime.finalize()


def test_link_time_stubs_are_not_loaded(standin, monkeypatch, tmp_path):
    (tmp_path / "devlib").mkdir()
    monkeypatch.setenv("CANNOPS_ACL_LIBRARY", shutil.copy(standin.path, tmp_path / "devlib"))
    with pytest.raises(npu.NpuUnavailable, match="devlib folder holds only link-time stubs"):
        npu.Device()


def test_an_old_library_is_refused(standin, monkeypatch, tmp_path):
    (source := tmp_path / "old.c").write_text("int aclInit(const char *config) { return 0; }\n")
    monkeypatch.setenv("CANNOPS_ACL_LIBRARY", str(compile_library(tmp_path / "old.so", source)))
    with pytest.raises(npu.NpuUnavailable, match=r"no aclFinalizeReference; CANN 8\.5"):
        npu.Device()


@pytest.mark.parametrize(("status", "meaning"), [(100039, "stub"), (500000, "no chip found")])
def test_a_runtime_that_does_not_start_is_tried_once(standin, status, meaning):
    standin.fail("aclInit", status)
    assert not npu.is_available()
    with pytest.raises(npu.NpuUnavailable, match=meaning) as caught:
        npu.Device()
    assert caught.value.code == status
    assert standin.calls == ["aclInit"]


@pytest.mark.parametrize(
    ("status", "meaning"), [(207001, "out of device memory"), (42, "unknown to cannops")]
)
def test_an_error_has_the_function_status_meaning_and_runtimes_message(standin, device, status, meaning):
    standin.fail("aclrtMalloc", status)
    with pytest.raises(npu.NpuError) as caught:
        device.empty(1, "int8")
    assert str(caught.value) == f"aclrtMalloc failed with status {status} ({meaning}): on demand"
    assert pickle.loads(pickle.dumps(caught.value)).code == status


def test_the_core_count_is_the_limit_then_the_devices(standin):
    standin.c.standin_limit_cores(12)
    with npu.Device() as device:
        assert (device.soc.name, device.soc.vector_cores, device.soc.ub_bytes) == ("Ascend910B4", 12, 196352)
    standin.boot("Ascend910B1")  # 48 cores in the table, and 8 on the stand-in
    standin.fail("aclrtGetResInCurrentThread")
    with npu.Device() as device:
        assert device.soc.vector_cores == 8


def test_an_unknown_chip_is_unavailable(standin):
    standin.boot("Ascend9999")
    with pytest.raises(npu.NpuUnavailable, match="Ascend9999"):
        npu.Device()


@pytest.mark.parametrize("index", [0, 1])
def test_another_user_of_the_runtime_keeps_its_device_and_context(standin, index):
    standin.c.aclInit(None)
    standin.c.aclrtSetDevice(0)
    theirs = standin.current_context()
    with npu.Device(index) as device:
        assert standin.current_context() == theirs
        assert device.to_device([1, 2]).to_host().tolist() == [1, 2]
        assert standin.current_context() == theirs
    assert standin.current_context() == theirs
    assert (standin.c.aclrtResetDevice(0), standin.c.aclFinalizeReference(None)) == (0, 0)


def test_threads_share_devices(standin, kernels):
    with npu.Device(0) as first, npu.Device(1) as second, ThreadPoolExecutor(6) as pool:
        adders = [device.load(kernels / "add/AddCustom.json") for device in (first, second)]

        def add(count):
            x = np.arange(count, dtype=np.float32)
            plan = plan_elewise(count, ["float32"] * 2, ["float32"], soc=first.soc)
            return np.array_equal(adders[count % 2].run(plan, x, x), 2 * x)

        assert all(pool.map(add, range(1, 121)))
        pool.submit(second.close).result()


PROCESS = """
import ctypes, os, sys
library = os.environ["CANNOPS_ACL_LIBRARY"]
import cannops.npu as npu
assert library not in open("/proc/self/maps").read(), "the import loaded the runtime"

standin = ctypes.CDLL(library)
standin.standin_reset(b"Ascend910B4", 40)
standin.standin_take_violations.restype = ctypes.c_char_p
device = npu.Device()
buffer = device.to_device([7])

if os.fork() == 0:
    for use in buffer.to_host, device.synchronize, npu.Device:
        try:
            use()
        except npu.NpuUnavailable as error:
            print("refused" if "forked" in str(error) else error)
    print(npu.is_available())
    buffer.close()
    device.close()
    sys.exit()
os.wait()
print(buffer.to_host())
if sys.argv[1] == "finalized":
    standin.aclFinalize()
"""

REPORT = """
import atexit
atexit.register(lambda: print(standin.standin_take_violations(), standin.standin_held()))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("ending", ["plain", "finalized"])
def test_import_fork_and_exit(standin, ending):
    """A forked child never calls the runtime, and exit releases all, or is quiet if torch_npu came first."""
    command = [sys.executable, "-u", "-W", "ignore::DeprecationWarning", "-c", REPORT + PROCESS, ending]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    done = subprocess.run(command, capture_output=True, text=True, timeout=600, env=environment, check=False)
    assert (done.returncode, done.stderr) == (0, "")
    *lines, at_exit = done.stdout.splitlines()
    assert lines == ["refused", "refused", "refused", "False", "b'' 3", "[7]"]
    assert at_exit == ("b'' 0" if ending == "plain" else "b'' 2")


def test_the_standin_catches_misuse(standin, device, kernels):
    """The other tests mean something only if these are violations."""
    buffer, host, size = device.empty(32, "uint8"), ctypes.create_string_buffer(64), ctypes.c_size_t
    address = ctypes.c_void_p(buffer._address())
    with ThreadPoolExecutor(1) as pool:
        pool.submit(standin.c.aclrtFree, address).result()
    assert "no context" in standin.take_violations()
    standin.c.aclrtMemcpy(host, size(64), address, size(33), 2)
    assert "33 bytes at offset 0 of an allocation of 32" in standin.take_violations()
    standin.c.aclrtFree(host)
    assert "unknown or released" in standin.take_violations()
    device.load(kernels / "echo.o", name="echo", magic=0x41415246).launch(buffer, block_dim=1)
    standin.c.aclrtMemcpy(host, size(64), address, size(32), 2)
    standin.c.aclrtFree(address)
    assert standin.take_violations().count("a kernel still uses this") == 2


@pytest.mark.parametrize("beside_torch", [False, True])
@pytest.mark.parametrize("indices", [[0], [1], [0, 0], [0, 1], [1, 0, 1]], ids=str)
@pytest.mark.parametrize("order", [list, reversed])
def test_opening_and_closing_writes_no_error_to_the_log(standin, beside_torch, indices, order):
    if beside_torch:
        standin.c.aclInit(None)
        standin.c.aclrtSetDevice(0)
    for _ in range(2):
        for device in order([npu.Device(index) for index in indices]):
            device.to_device([1]).to_host()
            device.close()
    assert standin.logged_errors == 0
    if beside_torch:
        assert (standin.c.aclrtResetDevice(0), standin.c.aclFinalizeReference(None)) == (0, 0)


def test_the_standin_logs_what_the_runtime_would(standin):
    with npu.Device():
        context = ctypes.c_void_p(standin.current_context())
    standin.c.aclGetRecentErrMsg()
    standin.c.aclrtSetCurrentContext(context)
    assert standin.logged_errors == 2
