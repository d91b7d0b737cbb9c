"""Prints each stage of kinds.toml and each command at two sizes, beside its peer at both."""

import argparse
import subprocess
import sys
import tempfile
import time
import tomllib
from dataclasses import dataclass
from pathlib import Path

from measure import HERE, Timed, repeated, timed

MANIFEST = HERE / "kinds.toml"
SIZES = ("small", "large")
COMMANDS = (
    "check {manifest}",
    "graph {manifest}",
    "plan {manifest} report",
    "run {manifest} report",
    "show {manifest} dense_forest",
    "export {manifest} traces {size}-traces",
    "inspect {size}-traces",
    "export {manifest} cumul {size}-features",
    "runs",
    "diff",
    "cache size",
    "cache verify",
    "cache gc",
    "init",
    "doctor",
    "stages",
)


def read_seconds(folders: list[str]) -> float:
    """What it takes only to read these inputs, once the system has them in memory."""
    start, buffer = time.perf_counter(), bytearray(1 << 20)
    for path in (path for folder in folders for path in Path(folder).iterdir()):
        with path.open("rb", buffering=0) as file:
            while file.readinto(buffer):
                pass
    return time.perf_counter() - start


def both(values: list[float], spelling: str) -> str:
    return "; ".join(format(value, spelling) for value in values)


@dataclass
class Table:
    """The rows, as they are measured in one scratch folder."""

    program: Path
    python: str
    changes: list[str]
    scratch: Path

    def pipe(self, line: str, size: str) -> Timed:
        changes = [f"--set={own}" for own in (f"size={size}", "exports=.", *self.changes)]
        words = [word.format(manifest=MANIFEST, size=size) for word in line.split()]
        words += changes if "{manifest}" in line else []
        return timed([self.program, *words], self.scratch, is_json="--json" in words)

    def export(self, size: str) -> None:
        """The files that `traffic.load` reads, with a published split."""
        self.pipe("export {manifest} traces {size}", size)
        rows = ["file,site,part"]
        for number, name in enumerate(sorted(own.name for own in (self.scratch / size).iterdir())):
            rows.append(f"{name},{name.rpartition('-')[0]},{'train' if number % 3 else 'test'}")
        (self.scratch / f"{size}.csv").write_text("\n".join(rows))

    def alone(self, stage: str, size: str) -> Timed:
        """The best run that computes the stage and nothing else."""
        if stage in ("loaded", "given") and not (self.scratch / size).exists():
            self.export(size)
        line = f"run {{manifest}} {stage} --force={stage} --json"

        def run() -> Timed:
            first = self.pipe(line, size)
            return (
                run()
                if [own["status"] for own in first.printed["nodes"]].count("ran") > 1
                else first
            )

        return min(
            repeated(run, lambda own: own.seconds), key=lambda own: own.node(stage)["seconds"]
        )

    def stage(self, stage: str, has_peer: bool) -> str:
        ours, memory, ratios, theirs = [], [], [], ""
        for size in SIZES:
            run = self.alone(stage, size)
            node = run.node(stage)
            inputs = [run.printed["nodes"][place]["path"] for place in node["inputs"]]
            ours.append(node["seconds"])
            memory.append(run.megabytes)
            if has_peer:
                peer = timed([self.python, "-B", HERE / "peers.py", stage, *inputs]).printed
                ratios.append(peer / node["seconds"])
                theirs = f"{peer:.3f}"
        read = [str(self.scratch / size)] if stage == "loaded" else inputs
        cells = [both(ours, ".3f"), both(memory, ".0f"), f"{read_seconds(read):.3f}", theirs]
        return f"| `{node['kind']}` | {stage} | {' | '.join(cells)} | {both(ratios, '.1f')} |"

    def command(self, line: str) -> str:
        runs = [self.pipe(line, size) for size in SIZES]
        name = " ".join(word for word in line.split() if "{" not in word)
        seconds, memory = [own.seconds for own in runs], [own.megabytes for own in runs]
        return f"| `pipe {name}` | | {both(seconds, '.3f')} | {both(memory, '.0f')} | | | |"


def main() -> None:
    stages = list(tomllib.loads(MANIFEST.read_text())["stages"])
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("stages", nargs="*", default=[*stages, "commands"], help="or `commands`")
    parser.add_argument("--set", action="append", default=[], help="such as seed=8 or objects=3")
    parser.add_argument("--python", default=sys.executable, help="runs the peers")
    parser.add_argument("--pipe", type=Path, default=HERE.parent / "target/release/pipe")
    args = parser.parse_args()
    peers = subprocess.check_output([args.python, "-B", HERE / "peers.py"], text=True).split()
    print("| Kind | Stage | Seconds | MB | Reading, s | Peer, s | Ratio |\n|---|---|" + "--:|" * 5)
    with tempfile.TemporaryDirectory() as scratch:
        table = Table(args.pipe, args.python, args.set, Path(scratch))
        for stage in (stage for stage in args.stages if stage != "commands"):
            print(table.stage(stage, stage in peers), flush=True)
        for line in COMMANDS if "commands" in args.stages else ():
            print(table.command(line), flush=True)


if __name__ == "__main__":
    main()
