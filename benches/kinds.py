"""Prints each stage of kinds.toml and each command at two sizes, beside its peer at the larger."""

import argparse
import sys
import tempfile
import time
import tomllib
from pathlib import Path
from typing import Any

from measure import HERE, Timed, timed

MANIFEST = HERE / "kinds.toml"
SIZES = ("small", "large")
COMMANDS = (
    "check {manifest} {size}",
    "graph {manifest} {size}",
    "plan {manifest} report {size}",
    "run {manifest} report {size}",
    "show {manifest} dense_forest {size}",
    "export {manifest} traces {label}-traces {size}",
    "inspect {label}-traces",
    "export {manifest} cumul {label}-features {size}",
    "runs",
    "cache size",
    "cache verify",
    "cache gc",
)


def read_seconds(folders: list[str]) -> float:
    """What it takes only to read these inputs, once the system has them in memory."""
    start, buffer = time.perf_counter(), bytearray(1 << 20)
    for path in (path for folder in folders for path in Path(folder).iterdir()):
        with path.open("rb", buffering=0) as file:
            while file.readinto(buffer):
                pass
    return time.perf_counter() - start


def alone(pipe: Path, stage: str, size: str, scratch: Path) -> tuple[Any, Timed]:
    """The stage's node in a run that computes nothing else, at its best of three if it is quick."""
    runs: list[Timed] = []
    command = [pipe, "run", MANIFEST, stage, f"--set=size={size}", f"--force={stage}", "--json"]
    while len(runs) < 3 and sum(run.seconds for run in runs) < 1:
        run = timed(command, scratch)
        if sum(node["status"] == "ran" for node in run.printed["nodes"]) == 1:
            runs.append(run)
    best = min(runs, key=lambda run: run.node(stage)["seconds"])
    return best.node(stage), best


def stage_row(pipe: Path, python: str, stage: str, scratch: Path) -> str:
    (small, first), (large, run) = (alone(pipe, stage, size, scratch) for size in SIZES)
    inputs = [run.printed["nodes"][place]["path"] for place in large["inputs"]]
    peer = timed([python, "-B", HERE / "peers.py", stage, *inputs]).printed
    theirs = f"{peer:.3f} | {peer / large['seconds']:.1f}" if peer else " | "
    ours = f"{small['seconds']:.3f} | {large['seconds']:.3f}"
    memory = f"{first.megabytes:.0f} | {run.megabytes:.0f}"
    return f"| `{large['kind']}` | {stage} | {ours} | {memory} | {read_seconds(inputs):.3f} | {theirs} |"


def command_row(pipe: Path, command: str, scratch: Path) -> str:
    lines = (command.format(manifest=MANIFEST, size=f"--set=size={s}", label=s) for s in SIZES)
    small, large = (timed([pipe, *line.split()], scratch, is_json=False) for line in lines)
    name = " ".join(word for word in command.split() if "{" not in word)
    ours = (
        f"{small.seconds:.3f} | {large.seconds:.3f} | {small.megabytes:.0f} | {large.megabytes:.0f}"
    )
    return f"| `pipe {name}` | | {ours} | | | |"


def main() -> None:
    stages = list(tomllib.loads(MANIFEST.read_text())["stages"])
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("stages", nargs="*", default=[*stages, "commands"], help="or `commands`")
    parser.add_argument("--python", default=sys.executable, help="runs the peers")
    parser.add_argument("--pipe", type=Path, default=HERE.parent / "target/release/pipe")
    args = parser.parse_args()
    print("| Kind | Stage | Small, s | Large, s | MB | MB | Reading, s | Peer, s | Ratio |")
    print("|---|---|" + "--:|" * 7)
    with tempfile.TemporaryDirectory() as scratch:
        for stage in (stage for stage in args.stages if stage != "commands"):
            print(stage_row(args.pipe, args.python, stage, Path(scratch)), flush=True)
        for command in COMMANDS if "commands" in args.stages else ():
            print(command_row(args.pipe, command, Path(scratch)), flush=True)


if __name__ == "__main__":
    main()
