"""Prints a table of `pipe` beside its peers. docs/performance.md describes the peers."""

import argparse
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from measure import HERE, Bench, Row, medians


def loading(bench: Bench) -> Iterator[Row]:
    ours = bench.pipe("traffic.toml", "loaded", f"--set=data={bench.traces}")
    load = f"traces.load({str(bench.traces)!r}, 100, 9000)"
    theirs = bench.peer("-c", f"import timeit, traces; print(timeit.timeit(lambda: {load}, number=1))")
    yield Row("Load 18,000 traces", "s", ours.seconds, theirs.printed, ours.megabytes)


def training(bench: Bench, sites: int, steps: int) -> Iterator[Row]:
    for network in ("var-cnn", "df"):
        options = [f"--set=data={bench.traces}", f"--set=sites={sites}", f"--only=network={network}"]
        ours = bench.pipe("traffic.toml", "network", *options)
        theirs = bench.peer(
            "networks.py", bench.traces, sites, 0, network, "--mode=tuned", f"--steps={steps}"
        )
        stats = ours.node("network")["stats"]
        yield Row(
            f"Train {network} ({stats['device']}, {stats['precision']})",
            "traces/s",
            stats["traces_per_second"],
            theirs.printed["traces_per_s"],
            ours.megabytes,
        )


JOBS = {
    "loading": loading,
    "training": partial(training, sites=6, steps=6),
    "gpu-training": partial(training, sites=100, steps=300),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="+", choices=JOBS)
    parser.add_argument("--traces", type=Path, required=True, help="the folder of Wang14")
    parser.add_argument("--peers", type=Path, required=True, help="the folder of the peers' scripts")
    parser.add_argument("--python", default=sys.executable, help="runs the peers")
    parser.add_argument("--pipe", type=Path, default=HERE.parent / "target/release/pipe")
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()
    bench = Bench(args.pipe, args.python, args.peers, args.traces.resolve())
    print("| Job | Unit | pipe | Peer | Ratio | pipe's peak MB |\n|---|---|--:|--:|--:|--:|")
    for job in args.jobs:
        for row in medians(partial(JOBS[job], bench), args.repeats):
            figures = f"{row.ours:.5g} | {row.theirs:.5g} | {row.ratio():.2f} | {row.megabytes:.0f}"
            print(f"| {row.job} | {row.unit} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
