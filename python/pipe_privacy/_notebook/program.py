"""Starts the program `pipe`, and shows what it prints."""

import datetime
import json
import os
import shutil
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

# With `--events`, a line that starts with this character has JSON for this module.
EVENT_MARK = "\x1e"


class PipeError(RuntimeError):
    """pipe has refused a manifest, or a node has failed."""


def find_program() -> str:
    """Finds `pipe` in this environment, in the checkout of this package, or on the `PATH`."""
    checkout = Path(__file__).resolve().parents[3]
    folders = [Path(sys.executable).parent, checkout / "target/release", *os.get_exec_path()]
    program = shutil.which("pipe", path=os.pathsep.join(map(str, folders)))
    if not program:
        raise PipeError("the program `pipe` is not installed beside Python, nor on the PATH")
    return program


def as_toml(value: object) -> str:
    """Spells a value as a manifest or `--set` would."""
    if isinstance(value, np.generic | np.ndarray):
        value = value.tolist()
    if isinstance(value, os.PathLike | datetime.date):
        value = str(value)
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{as_toml(k)} = {as_toml(v)}" for k, v in value.items()) + "}"
    if isinstance(value, Sequence) and not isinstance(value, str):
        return "[" + ", ".join(map(as_toml, value)) + "]"
    return json.dumps(value, ensure_ascii=False)


class StatusLine:
    """One line of progress, which is redrawn in its place below the other lines."""

    def __init__(self) -> None:
        self._width = 0

    def show(self, text: str) -> None:
        print(f"\r{text:{self._width}}", end="", flush=True)
        self._width = len(text)

    def clear(self) -> None:
        if self._width:
            print("\r" + " " * self._width, end="\r", flush=True)
            self._width = 0


def call(arguments: list[str], *, quiet: bool) -> tuple[dict[str, Any], str | None]:
    """Runs `pipe run`. Returns its last event, and what it printed if it failed.

    An interrupt stops the program, which keeps every node that has ended.
    """
    environment = {"PIPE_PYTHON": sys.executable, **os.environ}
    status, ended, lines = StatusLine(), {}, []
    with subprocess.Popen(
        [find_program(), "run", "--events", *arguments],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        env=environment,
        encoding="utf-8",
        errors="replace",
        # The interrupt is passed on below, and must not arrive twice.
        start_new_session=True,
    ) as program:
        try:
            for line in program.stdout or ():
                if not line.startswith(EVENT_MARK):
                    lines.append(line)
                    if not quiet:
                        status.clear()
                        print(line, end="", flush=True)
                elif "folder" in (event := json.loads(line[1:])):
                    ended = event
                elif not quiet:
                    status.show(event["status"])
        except BaseException:
            program.send_signal(signal.SIGTERM)
            program.wait()
            raise
        finally:
            status.clear()
    return ended, "".join(lines) if program.returncode else None
