"""`cannops log`."""

import io
import shutil
import sys
from pathlib import Path

import pytest

from cannops.tiling import EleWiseParam
from oracles import run_tool
from plog import Failure

FAILURE = Failure(bytes(range(1, 25)), key=10330, blocks=48)


def test_it_lists_each_failure(cli):
    Path("plog.log").write_text("".join(FAILURE.of_2026() + Failure(bytes(8), task=2).of_2024()))
    first, second = cli.ok("log plog.log").out.split("launch 2\n")
    for shown in FAILURE.name, "key  10330", "blocks      48", "from byte 40: slot 3 points there", "task 1":
        assert shown in first
    assert "task 2" in second


def test_json_from_standard_input(cli, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO("".join(FAILURE.of_2024()).encode())))
    (launch,) = cli.ok("log - --json").json
    assert (launch["tiling_key"], launch["tiling_offset"], launch["missing"]) == (10330, 40, [])
    assert bytes.fromhex(launch["args"]) == FAILURE.args
    assert bytes.fromhex(launch["tiling"]).startswith(FAILURE.tiling)


def test_control_characters_do_not_reach_the_terminal(cli):
    name = "a\x1b]0;title\x07\x9b2J\u202eb"
    Path("plog.log").write_text(f"kernel execute failed, fault kernel_name={name}, id=0", encoding="utf-8")
    assert r"a\x1b]0;title\x07\x9b2J\u202eb" in cli.ok("log plog.log").out
    for command in "log plog.log", "log plog.log --json", "decode gcd plog.log":
        result = cli(command)
        assert (result.out + result.err).replace("\n", "").isprintable()


def test_what_is_no_log(cli):
    Path("quiet.log").write_text("all is well\n")
    Path("kernel.o").write_bytes(b"\x7fELF\2\1\1" + bytes(99))
    assert "no failed launch" in cli.ok("log quiet.log").out
    assert "kernel.o: it is binary" in cli.error("log kernel.o")
    assert "absent.log: No such file" in cli.error("log absent.log")


TILING = EleWiseParam(
    tail_block_cnt=1, tail_elem_cnt=5, num_per_block=2, tiled_cnt=64, block_num=4, total_cnt=581
)


@pytest.mark.parametrize("command", ["od", "od -An -v -tx8", "od -An -v -tx4", "xxd", "xxd -i", "hexdump -C"])
def test_decode_reads_a_dump_and_refuses_half_of_it(cli, command):
    if not shutil.which(command.split()[0]):
        pytest.skip("the tool is not installed")
    Path("tiling.bin").write_bytes(bytes(TILING))
    text = run_tool([*command.split(), "tiling.bin"]).encode()
    Path("whole.txt").write_bytes(text)
    Path("half.txt").write_bytes(text[: len(text) // 2])
    assert cli.ok("decode elewise whole.txt --json").json["fields"] == TILING.to_dict()
    assert "half.txt: EleWiseParam takes 28 bytes" in cli.error("decode elewise half.txt --offset 0")


def test_decode_counts_launches_as_log_does(cli):
    lines = FAILURE.fault() + Failure(bytes(28), task=2).of_2024() + Failure(bytes(TILING), task=3).of_2024()
    Path("plog.log").write_text("".join(lines))
    assert cli.ok("log plog.log --json").json[2]["task_id"] == 3
    assert cli.ok("decode elewise plog.log --launch 3 --json").json["fields"] == TILING.to_dict()
    assert EleWiseParam.parse(Path("plog.log"), launch=3) == TILING


def test_a_dump_far_longer_than_its_struct_gets_a_note(cli):
    for spare in 8, 9:
        words = "0x4, 0x1, 0x1, " + "0, " * spare
        shown = cli.ok(
            f"decode sparse_bincount 'args(0 to {3 + spare}) after execute:{words}' --offset 0"
        ).out
        assert ("goes on for 72 bytes after the struct" in shown) == ("note:" in shown) == (spare == 9)
