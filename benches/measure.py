"""What the benchmarks share: timing `pipe` and its peers as whole processes.

A peer is the program that a researcher would use for the same job without `pipe`.
"""

import ctypes
import json
import math
import os
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

HERE = Path(__file__).resolve().parent
T = TypeVar("T")

MAX_REPEATS = 9
REPEAT_SECONDS = 2

# These are options of glibc's `mallopt`.
M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4


@dataclass
class TimedProcess:
    """A process that has finished, with its wall time and its peak memory."""

    output: Any
    """What it printed, parsed as JSON."""
    seconds: float
    megabytes: float

    def node(self, stage: str) -> Any:
        """Returns the record of the one node of `stage`, if the process was `pipe run --json`."""
        (node,) = (node for node in self.output["nodes"] if node["stage"] == stage)
        return node


@dataclass
class Comparison:
    """One job as measured with `pipe` and with its peer."""

    job: str
    unit: str
    pipe: float
    peer: float
    pipe_megabytes: float

    def ratio(self) -> float:
        """Returns a ratio that is above 1 where `pipe` does better."""
        above, below = (self.peer, self.pipe) if self.unit == "s" else (self.pipe, self.peer)
        return above / below if below else math.nan


class Stopwatch:
    """Keeps the wall time of each step of a peer."""

    def __init__(self) -> None:
        self.seconds: dict[str, float] = {}

    @contextmanager
    def step(self, name: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self.seconds[name] = time.perf_counter() - start


def run_peer(python: str, peer: str, *arguments: object) -> TimedProcess:
    """Runs a module of the package `peers`. Paths among the arguments must be absolute."""
    return time_process([python, "-B", "-m", f"peers.{peer}", *arguments], HERE)


def time_process(
    command: Iterable[object], folder: Path | None = None, prints_json: bool = True
) -> TimedProcess:
    """Runs `command` in `folder`, and exits with its stderr if it fails."""
    words = [str(word) for word in command]
    start = time.perf_counter()
    with tempfile.TemporaryFile("w+") as stderr:
        process = subprocess.Popen(words, cwd=folder, stdout=subprocess.PIPE, stderr=stderr)
        assert process.stdout
        stdout = process.stdout.read()
        # Unlike `Popen.wait`, this gives the peak memory of that one process.
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        if status:
            stderr.seek(0)
            raise SystemExit(f"{' '.join(words)} failed:\n{stderr.read()}")
    output = json.loads(stdout) if prints_json and stdout else None
    return TimedProcess(output, seconds, megabytes=usage.ru_maxrss / 1024)


def repeat_briefly(run: Callable[[], T], seconds_of: Callable[[T], float]) -> list[T]:
    """Calls `run` up to nine times, until the calls have taken two seconds.

    One short call says little: the cost of fresh memory varies much, and a first call may import.
    """
    results = [run()]
    while len(results) < MAX_REPEATS and sum(map(seconds_of, results)) < REPEAT_SECONDS:
        results.append(run())
    return results


def medians(measure: Callable[[], Iterable[Comparison]], repeats: int) -> list[Comparison]:
    """Repeats `measure`, and returns each of its comparisons with the median of each side."""
    rounds = [measure() for _ in range(repeats)]
    return [
        Comparison(
            job=of_one_job[0].job,
            unit=of_one_job[0].unit,
            pipe=statistics.median(comparison.pipe for comparison in of_one_job),
            peer=statistics.median(comparison.peer for comparison in of_one_job),
            pipe_megabytes=max(comparison.pipe_megabytes for comparison in of_one_job),
        )
        for of_one_job in zip(*rounds, strict=True)
    ]


def keep_freed_memory() -> None:
    """Makes this process reuse freed memory, as `pipe` does, and not return it to the kernel."""
    libc = ctypes.CDLL(None)
    libc.mallopt(M_MMAP_MAX, 0)
    libc.mallopt(M_TRIM_THRESHOLD, 2**31 - 1)
