"""Describes what cannops offers to programs, and makes one of each public object.

Run with a release installed, this script prints the record of that release that the tests compare against:

    python surface.py > data/release_0.1.0.json
"""

import argparse
import functools
import importlib
import inspect
import json
import pickle
import sys
import types

import numpy as np

import cannops
import cannops.cli
from cannops import npu, tiling

MODULES = ("cannops", "cannops.cli", "cannops.npu", "cannops.testing", "cannops.tiling")
PROTOCOLS = ("__bytes__", "__enter__", "__exit__", "__len__")

# A struct that a user defined pickles under the name of the user's module.
user_module = sys.modules["user_structs"] = types.ModuleType("user_structs")
exec(
    "from cannops.tiling import define_struct\n"
    "Inner = define_struct('Inner', flag='bool', scale='float32')\n"
    "Outer = define_struct('Outer', rows='uint16', dims=('int64', 2), parts=(Inner, 2))",
    vars(user_module),
)


def parameters(function):
    """Each parameter's name, kind and default. Annotations are no part of the promise."""
    return [
        [each.name, each.kind.name, None if each.default is each.empty else repr(each.default)]
        for each in inspect.signature(function).parameters.values()
    ]


def describe_class(cls):
    constructor = cls.__init__ if inspect.isfunction(cls.__init__) else cls.__new__
    made_by_users = inspect.isfunction(constructor) and cls not in (npu.Buffer, npu.Kernel)
    members = {"()": parameters(constructor)[1:]} if made_by_users else {}
    inherited = {name for base in cls.__mro__ if base.__module__ == "builtins" for name in vars(base)}
    for name in {*dir(cls), *getattr(cls, "__dataclass_fields__", ())} - inherited:
        if not name.startswith("_") or name in PROTOCOLS:
            member = getattr(cls, name, None)
            is_python = inspect.isfunction(member) or inspect.ismethod(member)
            members[name] = parameters(member) if is_python and name not in PROTOCOLS else None
    return members


def public_objects():
    found = {
        f"{module.__name__}.{name}": getattr(module, name)
        for module in map(importlib.import_module, MODULES)
        for name in module.__all__
    }
    # These two classes had no public name, but public functions returned them.
    found["an operand"] = type(tiling.plan_gcd(1, 1, "int8", soc="Ascend910B4").inputs[0])
    found["a temporary size"] = type(tiling.sigmoid_tmp_size(1, "float32"))
    return found


def names():
    """Maps each public name to its parameters, or to None if it is not called."""
    found = {}
    for name, value in public_objects().items():
        found[name] = parameters(value) if callable(value) and not inspect.isclass(value) else None
        if inspect.isclass(value):
            found |= {f"{name}.{member}": each for member, each in describe_class(value).items()}
    return dict(sorted(found.items()))


def commands(parser=None):
    """Maps each command to its options and its positional arguments."""
    parser = parser or cannops.cli.build_parser()
    options, positionals, found = {}, [], {}
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for subcommand in action.choices.values():
                found |= commands(subcommand)
            continue
        facts = {
            "nargs": action.nargs,
            "required": action.required and action.nargs != "*",
            "choices": action.choices and list(action.choices),
        }
        options |= dict.fromkeys(action.option_strings, facts)
        positionals += [] if action.option_strings else [facts]
    return {parser.prog: {"options": options, "positionals": positionals}, **found}


def raised_by(function, *args, **keywords):
    try:
        function(*args, **keywords)
    except ValueError as error:
        return error
    raise AssertionError(f"{function} raised nothing")


def samples():
    """One of each public object that can be pickled."""
    plans = [
        tiling.plan_gcd((2, 3), (3,), "bfloat16", soc="Ascend910B4"),
        tiling.plan_sparse_bincount(4, (4, 9), 8, weighted=True, soc="Ascend950PR_9599"),
        tiling.plan_elewise(2000, ["float32", "int8"], ["float16"], soc=tiling.Soc(8, 65536)),
    ]
    used_layout = cannops.TileLayout(32, 32, "bfloat16", "ZN")
    used_layout.offset(1, 1)
    accumulator = cannops.BincountAccumulator(3, weights_dtype="float32").update([0, 2], np.float32([0.5, 3]))
    return {
        **{f"plan of {plan.op}": plan for plan in plans},
        **{f"struct of {plan.op}": plan.tiling for plan in plans},
        "operand": plans[0].outputs[0],
        "named chip": tiling.Soc.named("Ascend310P3"),
        "custom chip": tiling.Soc(8, 65536),
        "temporary size": tiling.sigmoid_tmp_size((128,), "float32"),
        "user's struct": user_module.Outer(rows=7, dims=[1, -2], parts=[{"flag": True, "scale": 0.5}]),
        "new layout": cannops.TileLayout(16, 16, "int32", "NZ", 1024),
        "used layout": used_layout,
        "tile": cannops.Tile.from_array(np.arange(12, dtype=np.int8).reshape(2, 2, 3), "ZZ", 32),
        "accumulator": accumulator,
        "tiling error": tiling.TilingError("rank is wrong", "rank"),
        "tiling type error": raised_by(tiling.EleWiseParam, block_num="four"),
        "npu error": npu.NpuError("out of memory", 207001),
        "npu unavailable": npu.NpuUnavailable("no runtime"),
        "partial": functools.partial(cannops.bincount, size=4),
        **{name: value for name, value in public_objects().items() if not inspect.ismodule(value)},
    }


if __name__ == "__main__":
    # Protocol 2 is what torch.save writes, and 4 is the default of pickle.
    pickles = {name: [pickle.dumps(value, n).hex() for n in (2, 4)] for name, value in samples().items()}
    sections = {"names": names(), "commands": commands(), "pickles": pickles}
    lines = (
        f'"{title}": {{\n'
        + ",\n".join(f"  {json.dumps(k)}: {json.dumps(v)}" for k, v in rows.items())
        + "\n}"
        for title, rows in sections.items()
    )
    print("{" + ",\n".join(lines) + "}")
