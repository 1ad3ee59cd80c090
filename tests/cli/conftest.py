import json
import shlex
from typing import NamedTuple

import pytest

from cannops.cli import main


class Result(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


class Shell:
    """Runs the command in this process."""

    def __init__(self, capsys):
        self.capsys = capsys

    def __call__(self, command):
        return Result(main(shlex.split(command)), *self.capsys.readouterr())

    def ok(self, command):
        result = self(command)
        assert result.status == 0, result
        return result

    def error(self, command):
        """The message of a command that must fail with one line and no other output."""
        status, out, err = self(command)
        assert (status, out, err.count("\n")) == (2, "", 1), err
        return err


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Shell(capsys)
