"""Loads the function or class that a manifest names."""

import importlib
import importlib.util
import os
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

from .failure import UsageError


class NotFound(UsageError):
    """A file or a name does not exist. `valid` has those that do."""

    def __init__(self, message: str, typed: str, valid: list[str]) -> None:
        super().__init__(message)
        self.typed = typed
        self.valid = valid


def load(target: str) -> Any:
    """Imports `FILE.py:NAME` or `package.module:NAME`, from the working directory."""
    place, _, name = target.rpartition(":")
    if place.endswith(".py"):
        module = import_file(Path(place).expanduser())
    else:
        search_first(os.getcwd())
        module = importlib.import_module(place)
    if not callable(getattr(module, name, None)):
        valid = [key for key, value in vars(module).items() if callable(value) and key[0] != "_"]
        raise NotFound(f"{place} has no function or class `{name}`", name, valid)
    return getattr(module, name)


def import_file(path: Path) -> ModuleType:
    """Imports a file under its own name. It can import the files beside it, as a script can."""
    if not path.is_file():
        valid = sorted(file.name for file in path.parent.glob("*.py"))
        raise NotFound(f"there is no {path} in {os.getcwd()}", path.name, valid)
    location = os.path.abspath(path)
    search_first(os.path.dirname(location))
    # Another module may have that name already, such as `random`.
    name = path.stem
    while name in sys.modules:
        if getattr(sys.modules[name], "__file__", None) == location:
            return sys.modules[name]
        name += "_"
    spec = importlib.util.spec_from_file_location(name, location)
    assert spec and spec.loader
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        # Cached bytecode is passed over, since it would hide an edit made within the same second.
        code = compile(path.read_bytes(), location, "exec", dont_inherit=True)
        exec(code, vars(module))  # noqa: S102
    except BaseException:
        del sys.modules[name]
        raise
    return module


def search_first(folder: str) -> None:
    if folder not in sys.path:
        sys.path.insert(1, folder)
