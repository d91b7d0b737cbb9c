"""Times each stage of kinds.toml and each command at two sizes, and a stage's peer beside it."""

import argparse
import sys
import tempfile
import time
import tomllib
from dataclasses import dataclass
from pathlib import Path

from measure import HERE, TimedProcess, repeat_briefly, run_peer, time_process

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


def seconds_to_read(folders: list[str]) -> float:
    """Times only reading the files in `folders`, which is the least that a stage could take."""
    start = time.perf_counter()
    buffer = bytearray(1 << 20)
    for folder in folders:
        for path in Path(folder).iterdir():
            with path.open("rb", buffering=0) as file:
                while file.readinto(buffer):
                    pass
    return time.perf_counter() - start


def cell(value_by_size: list[float], format_spec: str) -> str:
    return "; ".join(format(value, format_spec) for value in value_by_size)


@dataclass
class KindsBench:
    """Measures the table's rows, all in one scratch folder and so with one cache."""

    program: Path
    python: str
    settings: list[str]
    """The `--set` options that the user gave."""
    scratch: Path

    def run_pipe(self, line: str, size: str) -> TimedProcess:
        """Runs `pipe` with `line`, which may have the placeholders `{manifest}` and `{size}`."""
        words = [word.format(manifest=MANIFEST, size=size) for word in line.split()]
        if "{manifest}" in line:
            settings = [f"size={size}", "exports=.", *self.settings]
            words += [f"--set={setting}" for setting in settings]
        return time_process([self.program, *words], self.scratch, prints_json="--json" in words)

    def export_traces(self, size: str) -> None:
        """Writes the traces that `traffic.load` reads, and a file of labels with a given split."""
        self.run_pipe("export {manifest} traces {size}", size)
        rows = ["file,site,part"]
        names = sorted(path.name for path in (self.scratch / size).iterdir())
        for index, name in enumerate(names):
            site = name.rpartition("-")[0]
            rows.append(f"{name},{site},{'train' if index % 3 else 'test'}")
        (self.scratch / f"{size}.csv").write_text("\n".join(rows))

    def fastest_run(self, stage: str, size: str) -> TimedProcess:
        """Returns the fastest of a few runs that compute `stage` and nothing else."""
        if stage in ("loaded", "given") and not (self.scratch / size).exists():
            self.export_traces(size)

        def run_alone() -> TimedProcess:
            # A run that also had to compute the stage's inputs does not count.
            while True:
                run = self.run_pipe(f"run {{manifest}} {stage} --force={stage} --json", size)
                if sum(node["status"] == "ran" for node in run.output["nodes"]) <= 1:
                    return run

        runs = repeat_briefly(run_alone, lambda run: run.seconds)
        return min(runs, key=lambda run: run.node(stage)["seconds"])

    def stage_row(self, stage: str, has_peer: bool) -> str:
        """Measures a stage. The times of reading and of the peer are given for the large size."""
        seconds, megabytes, ratios, peer_cell = [], [], [], ""
        for size in SIZES:
            run = self.fastest_run(stage, size)
            node = run.node(stage)
            inputs = [run.output["nodes"][index]["path"] for index in node["inputs"]]
            seconds.append(node["seconds"])
            megabytes.append(run.megabytes)
            if has_peer:
                peer_seconds = run_peer(self.python, "kinds", stage, *inputs).output
                ratios.append(peer_seconds / node["seconds"])
                peer_cell = f"{peer_seconds:.3f}"
        reading = seconds_to_read([str(self.scratch / size)] if stage == "loaded" else inputs)
        cells = [cell(seconds, ".3f"), cell(megabytes, ".0f"), f"{reading:.3f}", peer_cell]
        return f"| `{node['kind']}` | {stage} | {' | '.join(cells)} | {cell(ratios, '.1f')} |"

    def command_row(self, line: str) -> str:
        runs = [self.run_pipe(line, size) for size in SIZES]
        name = " ".join(word for word in line.split() if "{" not in word)
        seconds = cell([run.seconds for run in runs], ".3f")
        megabytes = cell([run.megabytes for run in runs], ".0f")
        return f"| `pipe {name}` | | {seconds} | {megabytes} | | | |"


def main() -> None:
    stages = list(tomllib.loads(MANIFEST.read_text())["stages"])
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "stages",
        nargs="*",
        default=[*stages, "commands"],
        help="stages of kinds.toml, or `commands`",
    )
    parser.add_argument(
        "--set", action="append", default=[], help="a setting, such as seed=8 or objects=3"
    )
    parser.add_argument("--python", default=sys.executable, help="the Python that runs the peers")
    parser.add_argument("--pipe", type=Path, default=HERE.parent / "target/release/pipe")
    args = parser.parse_args()
    peers = run_peer(args.python, "kinds").output
    print("| Kind | Stage | Seconds | MB | Reading, s | Peer, s | Ratio |\n|---|---|" + "--:|" * 5)
    with tempfile.TemporaryDirectory() as scratch:
        bench = KindsBench(args.pipe, args.python, args.set, Path(scratch))
        for stage in args.stages:
            if stage != "commands":
                print(bench.stage_row(stage, has_peer=stage in peers), flush=True)
        if "commands" in args.stages:
            for line in COMMANDS:
                print(bench.command_row(line), flush=True)


if __name__ == "__main__":
    main()
