"""Imports the libraries that only some features need."""

import importlib
from typing import Any


def import_extra(module: str, extra: str | None, purpose: str) -> Any:
    """Returns the module, or raises an ImportError that says how to install it, as `extra` of cannops or itself."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError:
        package = module if extra is None else f"'cannops[{extra}]'"
        raise ImportError(f"{purpose} needs {module}; install it with: pip install {package}") from None
