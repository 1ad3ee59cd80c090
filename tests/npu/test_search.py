"""Finding the installed build of a planned kernel."""

import numpy as np
import pytest
from npu.harness import A5, write_bincount

import cannops
from cannops import npu

KERNELS = "op_impl/ai_core/tbe/kernel/ascend950"


@pytest.fixture(autouse=True)
def nothing_installed(standin, monkeypatch):
    standin.boot(A5)
    monkeypatch.delenv("CANNOPS_KERNEL_PATH")


def count():
    return cannops.sparse_bincount([[0]], np.int32([1]), [1], 2, device="npu").tolist()


@pytest.mark.parametrize("name", ["sparse_bincount", "sparse_bincount_apt"])
@pytest.mark.parametrize(
    ("variable", "parent"),
    [
        ("CANNOPS_KERNEL_PATH", "."),
        ("CANNOPS_KERNEL_PATH", "ascend950"),
        ("CANNOPS_KERNEL_PATH", KERNELS),
        ("ASCEND_CUSTOM_OPP_PATH", KERNELS),
        ("ASCEND_OPP_PATH", f"vendors/custom_math/{KERNELS}"),
        ("ASCEND_OPP_PATH", f"built-in/{KERNELS}/ops_math"),
        ("ASCEND_HOME_PATH", f"opp/built-in/{KERNELS}/ops_legacy"),
    ],
)
def test_both_names_of_the_folder_are_searched_everywhere(tmp_path, monkeypatch, variable, parent, name):
    monkeypatch.setenv(variable, str(tmp_path))
    write_bincount(tmp_path / parent / name)
    assert count() == [0, 1]


@pytest.fixture
def config(tmp_path, monkeypatch):
    """The config.ini of two packages, of which only `good` has a kernel that does not fault."""
    monkeypatch.setenv("ASCEND_OPP_PATH", str(tmp_path))
    for package, kernel in ("bad", "broken"), ("good", "bincount"):
        write_bincount(tmp_path / f"vendors/{package}/{KERNELS}/sparse_bincount_apt", kernel=kernel)
    return tmp_path / "vendors/config.ini"


@pytest.mark.parametrize(
    "text",
    [
        "load_priority=good,bad\n",
        "load_priority=removed,good",
        "#load_priority=bad\r\nload_priority=good,bad,\r\n",
        "\ufeff load_priority = good , bad\n",
    ],
)
def test_load_priority_orders_the_packages(config, text):
    config.write_bytes(text.encode())
    assert count() == [0, 1]


@pytest.mark.parametrize("text", ["load_priority=bad,good", "# nothing is set"])
def test_the_first_package_wins(config, text):
    config.write_text(text)
    with pytest.raises(npu.NpuError, match="faulted"):
        count()


@pytest.mark.parametrize("text", ["load_priority=other", "load_priority=\ngood"])
def test_a_package_that_is_not_named_is_not_used(config, text):
    config.write_text(text)
    with pytest.raises(npu.NpuUnavailable, match="no sparse_bincount kernel"):
        count()
