"""What release 0.1.0 offered is still offered, and what it pickled still opens. Additions are allowed."""

import functools
import json
import pickle
from pathlib import Path

import numpy as np
import pytest

import cannops
import surface
from oracles import output_of

RECORD = Path(__file__).parent / "data" / "release_0.1.0.json"
RELEASE = json.loads(RECORD.read_text())
POSITIONAL = ("POSITIONAL_ONLY", "POSITIONAL_OR_KEYWORD")

names, commands, samples = map(functools.cache, (surface.names, surface.commands, surface.samples))


def broken_parameters(released, current):
    """The parameters that make some call of the released function fail or change its meaning."""
    by_name = {name: (index, kind, default) for index, (name, kind, default) in enumerate(current)}
    broken = []
    for index, (name, kind, default) in enumerate(released):
        new_index, new_kind, new_default = by_name.pop(name, (None, None, None))
        passed_as_before = new_kind == kind or (new_kind == "POSITIONAL_OR_KEYWORD" and "VAR" not in kind)
        moved = kind in POSITIONAL and new_index != index
        if not passed_as_before or moved or default not in (None, new_default):
            broken.append(name)
    return broken + [
        name for name, (_, kind, default) in by_name.items() if not default and "VAR" not in kind
    ]


@pytest.mark.parametrize(
    ("changed", "broken"),
    [
        (lambda a, b=1, d=3, *, c=2, e=4: 0, []),
        (lambda a, *, c=2: 0, ["b"]),
        (lambda a, b=0, *, c=2: 0, ["b"]),
        (lambda a, d=3, b=1, *, c=2: 0, ["b"]),
        (lambda a, /, b=1, *, c=2: 0, ["a"]),
        (lambda a, b=1, *, c=2, d: 0, ["d"]),
    ],
)
def test_a_break_is_told_from_an_addition(changed, broken):
    released = surface.parameters(lambda a, b=1, *, c=2: 0)
    assert broken_parameters(released, surface.parameters(changed)) == broken


@pytest.mark.parametrize("name", RELEASE["names"])
def test_name(name):
    assert name in names()
    if RELEASE["names"][name] is not None:
        assert not broken_parameters(RELEASE["names"][name], names()[name])


def takes_as_much(released, current):
    wider_counts = {None: (None, "?", "*", "+"), "?": ("?", "*")}.get(released["nargs"], (released["nargs"],))
    return (
        current["nargs"] in wider_counts
        and current["required"] <= released["required"]
        and (current["choices"] is None or set(released["choices"] or [None]) <= set(current["choices"]))
    )


@pytest.mark.parametrize("command", RELEASE["commands"])
def test_command(command):
    released, current = RELEASE["commands"][command], commands()[command]
    for option, facts in released["options"].items():
        assert takes_as_much(facts, current["options"][option]), option
    for index, facts in enumerate(released["positionals"]):
        assert takes_as_much(facts, current["positionals"][index]), index
    added = [facts for option, facts in current["options"].items() if option not in released["options"]]
    assert not any(
        facts["required"] for facts in added + current["positionals"][len(released["positionals"]) :]
    )


def contents(value):
    """All that a user can see of a sample, in a form that compares by value."""
    if isinstance(value, cannops.Tile):
        return value.layout, value.valid, value.data.tolist(), value.to_array().tolist()
    if isinstance(value, cannops.TileLayout):
        return value, value.offset(np.arange(value.rows)[:, None], np.arange(value.cols)).tolist()
    if isinstance(value, cannops.BincountAccumulator):
        return repr(value), value.result().tolist()
    if isinstance(value, Exception):
        return value.args, getattr(value, "field", None), getattr(value, "code", None)
    if isinstance(value, functools.partial):
        return value.func, value.keywords
    return value


@pytest.mark.parametrize("name", RELEASE["pickles"])
def test_pickle(name):
    expected = samples()[name]
    for data in (*map(bytes.fromhex, RELEASE["pickles"][name]), pickle.dumps(expected)):
        loaded = pickle.loads(data)
        assert type(loaded) is type(expected)
        assert contents(loaded) == contents(expected)


def test_a_pickle_opens_before_cannops_is_imported():
    data = bytes.fromhex(RELEASE["pickles"]["used layout"][0])
    assert output_of(f"import pickle; print(pickle.loads({data!r}).offset(16, 17))") == "784"
