"""Timing `pipe` and its peers as whole processes."""

import json
import os
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

HERE = Path(__file__).resolve().parent
T = TypeVar("T")


@dataclass
class Timed:
    """A process that printed JSON."""

    printed: Any
    seconds: float
    megabytes: float

    def node(self, stage: str) -> Any:
        """The one node of `stage`, where this is a run of `pipe`."""
        (node,) = (node for node in self.printed["nodes"] if node["stage"] == stage)
        return node


@dataclass
class Row:
    """One job's cost on both sides, measured one after the other."""

    job: str
    unit: str
    ours: float
    theirs: float
    megabytes: float

    def ratio(self) -> float:
        return self.theirs / self.ours if self.unit == "s" else self.ours / self.theirs


@dataclass
class Bench:
    """What is measured, and against what."""

    program: Path
    python: str
    peers: Path
    traces: Path
    log: Path
    simulators: Path

    def pipe(self, manifest: str, *options: str, threads: int = 0) -> Timed:
        """Runs a manifest of this folder with an empty cache, by default on all cores."""
        with tempfile.TemporaryDirectory() as scratch:
            places = ["--cache", f"{scratch}/cache", "--out", f"{scratch}/out", "--json"]
            return timed(
                [
                    "env",
                    f"RAYON_NUM_THREADS={threads}",
                    self.program,
                    "run",
                    HERE / manifest,
                    *places,
                    *options,
                ]
            )

    def peer(self, *arguments: object) -> Timed:
        return timed([self.python, "-B", *arguments], self.peers)


def timed(command: Iterable[object], folder: Path | None = None, is_json: bool = True) -> Timed:
    words, start = [str(word) for word in command], time.perf_counter()
    with tempfile.TemporaryFile("w+") as log:
        process = subprocess.Popen(words, cwd=folder, stdout=subprocess.PIPE, stderr=log)
        assert process.stdout
        printed = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        if status:
            log.seek(0)
            raise SystemExit(f"{' '.join(words)} failed:\n{log.read()}")
    return Timed(
        json.loads(printed) if is_json and printed else None, seconds, usage.ru_maxrss / 1024
    )


def repeated(run: Callable[[], T], seconds: Callable[[T], float]) -> list[T]:
    """Up to nine runs within two seconds. New memory's cost varies much, and a first call may import."""
    runs = [run()]
    while len(runs) < 9 and sum(map(seconds, runs)) < 2:
        runs.append(run())
    return runs


def medians(measure: Callable[[], Iterable[Row]], repeats: int) -> list[Row]:
    """Each row of `measure`, with the median of each side over some repeats."""
    return [
        Row(
            rows[0].job,
            rows[0].unit,
            statistics.median(row.ours for row in rows),
            statistics.median(row.theirs for row in rows),
            max(row.megabytes for row in rows),
        )
        for rows in zip(*(measure() for _ in range(repeats)), strict=True)
    ]
