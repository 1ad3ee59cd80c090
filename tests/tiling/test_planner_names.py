"""The names that people give a planner for dtypes and chips."""

import pytest

from cannops.cli import main
from cannops.tiling import Soc, TilingError, plan_elewise, plan_gcd, plan_sparse_bincount, sigmoid_tmp_size


def planned_dtype(name):
    return plan_elewise(64, [name], ["int8"], soc="910B4").inputs[0].dtype.name


@pytest.mark.filterwarnings("error")
def test_names_from_c_and_from_the_vendors_tools():
    names = {
        "fp32": "float32",
        "fp16": "float16",
        "half": "float16",
        "bf16": "bfloat16",
        "double": "float64",
        "uint32_t": "uint32",
        "size_t": "uint64",
        "char": "int8",
        "unsigned short": "uint16",
        float: "float64",
    }
    assert {name: planned_dtype(name) for name in names} == names
    assert plan_gcd(4, 4, "bf16", soc="910B4") == plan_gcd(4, 4, "bfloat16", soc="910B4")
    assert plan_sparse_bincount(4, 9, 8, values_dtype="int64_t", soc="950PR_9599").inputs[1].dtype == "int64"
    assert sigmoid_tmp_size(1024, "fp16").max == 2048


@pytest.mark.parametrize("name", ["float", "int", "uint"])
def test_an_ambiguous_name_keeps_numpys_meaning_with_a_warning(name):
    with pytest.warns(UserWarning, match=f"NumPy's {name}64, though in C it is {name}32") as caught:
        assert planned_dtype(name) == f"{name}64"
    assert [each.filename for each in caught] == [__file__]


def test_a_refusal_explains_an_ambiguous_name():
    with pytest.raises(TilingError, match=r"got float64 .*in C it is float32"):
        sigmoid_tmp_size(1024, "float")


def test_the_command_warns_in_one_line(capsys):
    arguments = ["--inputs", "unsigned int, int", "--outputs", "fp16 bf16", "--soc", "910B4"]
    assert main(["plan", "elewise", "64", *arguments]) == 0
    out, err = capsys.readouterr()
    assert [line.split()[1] for line in out.splitlines()[2:6]] == ["uint32", "int64", "float16", "bfloat16"]
    assert (err.startswith("cannops: warning: inputs: 'int' is read as"), err.count("\n")) == (True, 1)


@pytest.mark.parametrize(
    ("name", "listed", "unlisted"),
    [
        ("ascend950", "Ascend950PR_950z (8 vector cores)", "910"),
        ("950DT", "Ascend950DT_950x, Ascend950DT_950y (16 vector cores)", "950PR"),
        ("Ascend910_93", "Ascend910_9372 (40 vector cores)", "910B"),
        ("310b", "Ascend310B4 (1 vector core)", "310P"),
        ("910", "Ascend910ProB (30 vector cores)", "910_93"),
    ],
)
def test_a_familys_name_lists_its_chips(name, listed, unlisted):
    with pytest.raises(TilingError, match="is a family of chips") as caught:
        Soc.named(name)
    assert listed in str(caught.value)
    assert unlisted not in str(caught.value)


def test_the_name_that_is_both_a_chip_and_a_later_family():
    assert Soc.named("ascend910b").family == "Ascend910"
    with pytest.raises(TilingError, match=r"an older chip.* Ascend910B4-1 \(40 vector cores\)"):
        plan_gcd(4, 4, "int8", soc="ascend910b")
