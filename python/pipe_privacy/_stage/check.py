"""Checks that each target exists, and takes the arguments that its stage will give it."""

import importlib
import inspect
import json
import sys
from inspect import Parameter
from pathlib import Path
from typing import Any

from . import failure, target

Mistake = dict[str, object]


def mistake(
    message: str, keyword: str | None = None, typed: str | None = None, valid: Any = ()
) -> Mistake:
    return {"message": message, "keyword": keyword, "typed": typed, "valid": list(valid)}


def mistakes_in_call(called: Any, name: str, arguments: list[str], keywords: list[str]) -> Any:
    """Lists why `called(*arguments, **keywords)` would fail."""
    try:
        parameters = list(inspect.signature(called).parameters.values())
    except (TypeError, ValueError):
        # Compiled code may not say what it takes.
        return []
    kinds = {parameter.kind for parameter in parameters}
    positional = [p for p in parameters if p.kind <= Parameter.POSITIONAL_OR_KEYWORD]
    if len(positional) < len(arguments) and Parameter.VAR_POSITIONAL not in kinds:
        return [mistake(f"`{name}` must take ({', '.join(arguments)}), and then its `params`")]

    # pipe fills the first parameters itself. `params` may set any other that has a name of its own,
    # which `*args` and `**kwargs` do not.
    variadic = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)
    from_pipe = {parameter.name for parameter in positional[: len(arguments)]}
    settable = {
        parameter.name: parameter
        for parameter in parameters
        if parameter.name not in from_pipe and parameter.kind not in variadic
    }
    mistakes = []
    for keyword in keywords:
        if keyword in from_pipe:
            message = f"`{name}` gets `{keyword}` from pipe; it must take ({', '.join(arguments)})"
            mistakes.append(mistake(f"{message}, and then its `params`", keyword))
        elif keyword not in settable and Parameter.VAR_KEYWORD not in kinds:
            message = f"`{name}` has no parameter `{keyword}`"
            mistakes.append(mistake(message, keyword, keyword, settable))
    # A misspelled parameter is missing too, which need not be said as well.
    required = [key for key, parameter in settable.items() if parameter.default is Parameter.empty]
    missing = [key for key in required if key not in keywords]
    return mistakes or [mistake(f"`{name}` needs `params.{key}`") for key in missing]


def mistakes_of(signature: dict[str, Any]) -> Any:
    try:
        # The stage's own module may need a package that this interpreter lacks.
        module = importlib.import_module(f"pipe_privacy.{signature['module']}")
        called = target.load(signature["target"])
        if hasattr(module, "check"):
            module.check(called)
    except target.NotFound as error:
        return [mistake(str(error), typed=error.typed, valid=error.valid)]
    except (Exception, SystemExit) as error:  # noqa: BLE001
        message = failure.describe(error)
        if isinstance(error, ModuleNotFoundError):
            message += f"\nInstall it for {sys.executable}, or name another Python in PIPE_PYTHON"
        return [mistake(message)]
    name = signature["target"].rpartition(":")[2]
    return mistakes_in_call(called, name, signature["arguments"], signature["keywords"])


def main(order: dict[str, Any]) -> None:
    sys.breakpointhook = lambda *_, **__: None
    answer = [mistakes_of(signature) for signature in order["signatures"]]
    Path(order["answer"]).write_text(json.dumps(answer))
