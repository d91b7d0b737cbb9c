"""Times a defense as a Python function, beside the same defense as a `command` that uses pyarrow.

    python_stages.py [--pipe PROGRAM] [--traces FOLDER] [--copies N]

Without a folder the traces are synthetic. `--copies` has the function defend that many times as
many traces too, to show that its memory does not grow. Memory is the peak of the proportional set
sizes of `pipe` and all its children together.
"""

import argparse
import contextlib
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

PROJECT = Path(__file__).resolve().parents[1]
SYNTHETIC = 'kind = "traffic.synthetic", sites = 100, per_site = 90, unmonitored = 9000'

MANIFEST = """
[stages]
traces = {{ {traces} }}

[stages.function]
kind = "defense.python"
traces = "@traces"
function = "{project}/pipelines/examples/padding.py:defend"
params.dummies = 200

[stages.program]
kind = "command"
run = ["{python}", "{project}/tests/cli/commands/defense.py"]
inputs.traces = "@traces"
params.dummies = 200
random = true
output = "traces"
"""


def megabytes_of_tree(process: int) -> float:
    """Adds up the memory of a process and its descendants, with shared pages counted once."""
    total = 0.0
    # A process may end while it is read.
    with contextlib.suppress(OSError):
        for line in Path(f"/proc/{process}/smaps_rollup").read_text().splitlines():
            if line.startswith("Pss:"):
                total += int(line.split()[1]) / 1024
        for children in Path(f"/proc/{process}/task").glob("*/children"):
            total += sum(megabytes_of_tree(int(child)) for child in children.read_text().split())
    return total


def measure(command: list[str], folder: str) -> tuple[float, float]:
    """Returns the seconds and the peak megabytes of a whole `pipe run`."""
    start, peak = time.perf_counter(), 0.0
    process = subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL)
    while process.poll() is None:
        peak = max(peak, megabytes_of_tree(process.pid))
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(0.2)
    if process.returncode:
        raise SystemExit(f"{' '.join(command)} failed")
    return time.perf_counter() - start, peak


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pipe", type=Path, default=PROJECT / "target/release/pipe")
    parser.add_argument("--traces", type=Path)
    parser.add_argument("--copies", type=int)
    options = parser.parse_args()
    traces = SYNTHETIC
    if options.traces:
        traces = f'kind = "traffic.load", path = {json.dumps(str(options.traces.resolve()))}'
    jobs = {"command": ["program"], "defense.python": ["function"]}
    if options.copies:
        more = ["function", f"--set=function.copies={options.copies}"]
        jobs[f"defense.python, {options.copies} times the traces"] = more

    with tempfile.TemporaryDirectory() as folder:
        manifest = MANIFEST.format(traces=traces, project=PROJECT, python=sys.executable)
        Path(folder, "m.toml").write_text(manifest)
        run = [str(options.pipe.resolve()), "run", "m.toml", "--cache", "cache"]
        measure([*run, "traces"], folder)
        print("| Stage | Seconds | MB |\n|---|--:|--:|")
        for name, arguments in jobs.items():
            seconds, megabytes = measure([*run, *arguments], folder)
            print(f"| {name} | {seconds:.1f} | {megabytes:.0f} |", flush=True)


if __name__ == "__main__":
    main()
