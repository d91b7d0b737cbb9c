"""Prints a table of `pipe` beside its peers. benches/README.md describes the peers."""

import argparse
import os
import sys
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

from crawl import Crawl, list_crawl
from measure import HERE, Comparison, TimedProcess, medians, run_peer, time_process

# A tenth of each class is tested, so a smaller class would have no test row.
MIN_CLASS_SIZE = 10
# The slower jobs take a sample of at most this size from the data.
TIMING_SITES = 30
FRONT_SITES = 50
SIMULATED_VISITS = 5
TEST_BATCHES = 25


@dataclass
class Bench:
    """The programs and the data that the jobs use."""

    program: Path
    """The `pipe` to measure."""
    python: str
    """The interpreter that runs the peers."""
    given_traces: Path | None
    given_log: Path | None
    simulators: Path | None
    scratch: Path
    """The folder for synthetic data, which is made when a job first needs it."""

    @cached_property
    def crawl(self) -> Crawl:
        folder = self.given_traces or self.synthesise("traces")
        crawl = list_crawl(folder)
        if crawl.sites < 2 or crawl.per_site < MIN_CLASS_SIZE:
            raise SystemExit(
                f"{folder} must have two sites or more, each with at least {MIN_CLASS_SIZE} visits "
                "in files that are named like 3-17"
            )
        # Whichever side ran first would otherwise wait for the disk: to read these files, and to
        # write what the set-up left in memory.
        for path in crawl.files:
            path.read_bytes()
        os.sync()
        return crawl

    @cached_property
    def log(self) -> Path:
        return self.given_log or self.synthesise("log")

    def synthesise(self, stage: str) -> Path:
        path = self.scratch / stage
        time_process([self.python, "-B", HERE / "synthetic.py", self.program, stage, path])
        return path

    def select(self, sites: int) -> list[str]:
        """Returns the options with which a manifest takes the first `sites` sites of the crawl."""
        return [f"--set=data={self.crawl.folder}", f"--set=sites={sites}"]

    def run_pipe(self, manifest: str, *options: str, threads: int = 0) -> TimedProcess:
        """Runs a manifest of this folder with an empty cache, by default on all cores."""
        with tempfile.TemporaryDirectory() as scratch:
            command = ["env", f"RAYON_NUM_THREADS={threads}", self.program, "run", HERE / manifest]
            folders = ["--cache", f"{scratch}/cache", "--out", f"{scratch}/out"]
            return time_process([*command, *folders, "--json", *options])

    def run_peer(self, peer: str, *arguments: object) -> TimedProcess:
        return run_peer(self.python, peer, *arguments)


def loading(bench: Bench) -> Iterator[Comparison]:
    crawl = bench.crawl
    pipe = bench.run_pipe("traffic.toml", "loaded", *bench.select(crawl.sites))
    peer_seconds = bench.run_peer("loading", crawl.folder).output
    job = f"Load {crawl.traces:,} traces"
    yield Comparison(job, "s", pipe.seconds, peer_seconds, pipe.megabytes)


def training(
    bench: Bench, per_site: int, steps: int, modes: tuple[str, ...]
) -> Iterator[Comparison]:
    """Compares how fast networks train and test, against PyTorch in each of `modes`.

    `pipe` is measured on several inputs, because it skips their padding. A peer computes the
    padding too, so one measurement of it serves for all.
    """
    inputs_by_network = {
        "var-cnn": ["sequence.channel=direction", "sequence.channel=time", "seen=defense.tamaraw"],
        "df": ["sequence.channel=direction"],
    }
    sites, per_site = bench.crawl.sites, min(per_site, bench.crawl.per_site)
    data = [*bench.select(sites), f"--set=traces.per_site={per_site}"]
    for network, inputs in inputs_by_network.items():
        train = ["train", network, sites, steps]
        peer_rates = {mode: bench.run_peer("training", *train, mode).output for mode in modes}
        for setting in inputs:
            options = [*data, f"--only=network={network}", f"--set={setting}"]
            pipe = bench.run_pipe("traffic.toml", "network", *options)
            stats = pipe.node("network")["stats"]
            name = f"{network}, {setting.split('=')[1]}, {stats['device']} {stats['precision']}"
            for mode, peer_rate in peer_rates.items():
                job = f"Train {name}, against {mode}"
                rate = stats["traces_per_second"]
                yield Comparison(job, "traces/s", rate, peer_rate, pipe.megabytes)
            if setting == inputs[0]:
                job = f"Test {name}, against tuned"
                split = pipe.node("split")["stats"]
                rate = (split["validation"] + split["test"]) / stats["testing_seconds"]
                test = ["test", network, sites, TEST_BATCHES, "tuned"]
                peer_rate = bench.run_peer("training", *test).output
                yield Comparison(job, "traces/s", rate, peer_rate, pipe.megabytes)


def timing_attacks(bench: Bench) -> Iterator[Comparison]:
    """Trains for eight epochs, and tests on the last tenth of the visits to each site."""
    sites = min(TIMING_SITES, bench.crawl.sites)
    for attack in ("rf", "tik-tok"):
        pipe = bench.run_pipe("timing.toml", *bench.select(sites), f"--only=network={attack}")
        peer = bench.run_peer("timing", bench.crawl.folder, sites, attack).output
        job = f"Train {attack}, against tuned"
        rate = pipe.node("network")["stats"]["traces_per_second"]
        yield Comparison(job, "traces/s", rate, peer["traces_per_s"], pipe.megabytes)
        accuracy = pipe.node("score")["results"]["accuracy"]
        for batch_norm in ("running", "measured"):
            job = f"Its accuracy, against {batch_norm} norms"
            yield Comparison(job, "fraction", accuracy, peer[batch_norm], pipe.megabytes)


def recent_attack(bench: Bench, network: str, per_site: int, steps: int) -> Iterator[Comparison]:
    """Compares with the authors' own code. `pipe` trains on `per_site` visits to each site."""
    sites, per_site = min(FRONT_SITES, bench.crawl.sites), min(per_site, bench.crawl.per_site)
    options = [*bench.select(sites), f"--set=per_site={per_site}"]
    pipe = bench.run_pipe("recent.toml", "network", *options, f"--only=network={network}")
    rate = pipe.node("network")["stats"]["traces_per_second"]
    peer_rates = bench.run_peer("recent", bench.simulators, network, sites, steps).output
    for layout, peer_rate in peer_rates.items():
        job = f"Train {network}, against the authors' code {layout}"
        yield Comparison(job, "traces/s", rate, peer_rate, pipe.megabytes)


def defenses(bench: Bench, names: tuple[str, ...]) -> Iterator[Comparison]:
    """Compares with the original simulators, on one thread as they are.

    Only `pipe`'s time includes reading and writing.
    """
    data = [*bench.select(bench.crawl.sites), f"--set=traces.per_site={SIMULATED_VISITS}"]
    for defense in names:
        options = [*data, f"--only=defense={defense}"]
        pipe = bench.run_pipe("traffic.toml", "defense", *options, threads=1)
        arguments = [bench.crawl.folder, SIMULATED_VISITS, bench.simulators, defense]
        peer = bench.run_peer("simulators", *arguments).output
        # RegulaTor's simulator crashes on a few short traces. `pipe` is timed on those too, but is
        # credited only with the peer's packets.
        rate = peer["packets"] / pipe.node("defense")["seconds"]
        peer_rate = peer["packets"] / peer["seconds"]
        yield Comparison(f"Simulate {defense}", "packets/s", rate, peer_rate, pipe.megabytes)


def palette(bench: Bench) -> Iterator[Comparison]:
    """Compares with Palette's original scripts on one thread, from the same first site."""
    assert bench.simulators
    options = [f"--set=data={bench.crawl.folder}", f"--set=per_site={SIMULATED_VISITS}"]
    pipe = bench.run_pipe("palette.toml", *options, threads=1)
    node, megabytes = pipe.node("defense"), pipe.megabytes
    # The peer knows a site by its position in the crawl.
    sites, sets = list(bench.crawl.visits_by_site), []
    for found in node["stats"]["anonymity_sets"]:
        sets.append([sites.index(int(site)) for site in found["sites"]])
    inputs = [bench.crawl.folder, SIMULATED_VISITS, bench.simulators / "Palette"]
    peer = bench.run_peer("palette", *inputs, sets[0][0], node["params"]["shrink_steps"]).output
    if sets != peer["sets"]:
        raise SystemExit(f"the anonymity sets differ: {sets} against {peer['sets']}")

    fit_seconds = node["stats"]["fit_seconds"]
    yield Comparison("Fit Palette", "s", fit_seconds, peer["fit_seconds"], megabytes)
    rate = peer["packets"] / (node["seconds"] - fit_seconds)
    peer_rate = peer["packets"] / peer["seconds"]
    yield Comparison("Simulate Palette", "packets/s", rate, peer_rate, megabytes)
    for cost in ("data_overhead", "time_overhead"):
        value = pipe.node("overhead")["results"][cost]
        yield Comparison(f"Its {cost}", "fraction", value, peer[cost], megabytes)


def classical_attacks(bench: Bench, open_world: bool) -> Iterator[Comparison]:
    crawl = bench.crawl
    unmonitored = len(crawl.unmonitored) if open_world else 0
    data = [*bench.select(crawl.sites), f"--set=unmonitored={unmonitored}"]
    for attack in ("k-fp", "cumul"):
        pipe = bench.run_pipe("traffic.toml", "score", *data, f"--only=classic={attack}")
        peer = bench.run_peer("classic", crawl.folder, crawl.sites, unmonitored, attack).output
        stats = pipe.node("classic")["stats"]
        name = f"{attack}, {crawl.sites} sites, {unmonitored} unmonitored"
        for step, seconds, peer_seconds in (
            ("files to score", pipe.seconds, sum(peer["seconds"].values())),
            ("fit", stats["training_seconds"], peer["seconds"]["fit"]),
            ("predict", stats["testing_seconds"], peer["seconds"]["predict"]),
        ):
            yield Comparison(f"{name}: {step}", "s", seconds, peer_seconds, pipe.megabytes)
        rate = pipe.node("score")["results"]["multi_tpr"]
        yield Comparison(f"{name}: Multi-TPR", "fraction", rate, peer["multi_tpr"], pipe.megabytes)


def rocket(
    bench: Bench, folder: Path, sites: int, unmonitored: int, defense: str
) -> Iterator[Comparison]:
    """Compares Rocket on the traces in `folder`, which are already under `defense`."""
    options = [f"--set=data={folder}", f"--set=sites={sites}", f"--set=unmonitored={unmonitored}"]
    pipe = bench.run_pipe("rocket.toml", "score", *options, "--only=defense=none")
    # A run on two sites fills numba's cache, so that the timed run compiles nothing.
    bench.run_peer("rocket", folder, 2, 0)
    peer = bench.run_peer("rocket", folder, sites, unmonitored)
    name = f"Rocket, {sites} sites, {unmonitored} unmonitored, {defense}"
    for step, seconds, peer_seconds in (
        ("files to score", pipe.seconds, peer.seconds),
        ("features", pipe.node("features")["seconds"], peer.output["seconds"]["features"]),
        ("fit and predict", pipe.node("model")["seconds"], peer.output["seconds"]["ridge"]),
    ):
        yield Comparison(f"{name}: {step}", "s", seconds, peer_seconds, pipe.megabytes)
    rate, peer_rate = pipe.node("score")["results"]["multi_tpr"], peer.output["multi_tpr"]
    yield Comparison(f"{name}: Multi-TPR", "fraction", rate, peer_rate, pipe.megabytes)


def rocket_under_front(bench: Bench) -> Iterator[Comparison]:
    """Both sides read the same files, into which `pipe` first exports the defended traces."""
    sites = min(FRONT_SITES, bench.crawl.sites)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch) / "traces"
        export = [bench.program, "export", HERE / "rocket.toml", "defense", folder]
        options = [*bench.select(sites), "--only=defense=front", f"--cache={scratch}/cache"]
        time_process([*export, *options], prints_json=False)
        yield from rocket(bench, folder, sites, unmonitored=0, defense="front")


def rocket_open_world(bench: Bench) -> Iterator[Comparison]:
    crawl = bench.crawl
    return rocket(bench, crawl.folder, crawl.sites, len(crawl.unmonitored), defense="none")


def attribution(bench: Bench, max_users: int, solvers: tuple[str, ...]) -> Iterator[Comparison]:
    """Compares SVMs on queries. The name of a peer's solver starts with its multiclass scheme."""
    for solver in solvers:
        # The peer runs first, since it finds how many users the log has and where to split it.
        peer = bench.run_peer("queries", bench.log, max_users, solver).output
        options = [f"--set={name}={peer[name]}" for name in ("users", "test_from")]
        options += [f"--set=data={bench.log}", f"--only=scheme={solver.partition('-')[0]}"]
        pipe = bench.run_pipe("queries.toml", "score", *options)
        name = f"{peer['users']} users, {solver}"
        seconds, peer_seconds = pipe.node("scheme")["seconds"], sum(peer["seconds"].values())
        yield Comparison(f"{name}: fit and predict", "s", seconds, peer_seconds, pipe.megabytes)
        rate = pipe.node("score")["results"]["mean_tpr"]
        yield Comparison(f"{name}: mean TPR", "fraction", rate, peer["mean_tpr"], pipe.megabytes)


def engine(bench: Bench) -> Iterator[Comparison]:
    """Runs the same graph in `pipe` and in Snakemake, each with two jobs."""
    pipe_run = [bench.program, "run", HERE / "engine.toml", "--jobs=2"]
    snakemake = [bench.python, "-m", "snakemake", "-s", HERE / "Snakefile", "--cores=2", "--quiet"]

    def compare(name: str, strength: int, scratch: Path) -> Iterator[Comparison]:
        pipe = time_process([*pipe_run, f"--set=strength={strength}"], scratch, prints_json=False)
        peer = time_process([*snakemake, "--config", f"strength={strength}"], scratch)
        yield Comparison(f"1,001 nodes: {name}", "s", pipe.seconds, peer.seconds, pipe.megabytes)

    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        yield from compare("cold", 1, scratch)
        # A run that changes nothing is so short that one wait for the disk would decide it.
        yield from medians(partial(compare, "nothing changed", 1, scratch), repeats=5)
        yield from compare("one edit", 2, scratch)


def readers(bench: Bench) -> Iterator[Comparison]:
    """Compares loading each layout. The peers' times leave out Python's start and its imports."""
    data = [bench.crawl.folder, bench.log]
    with tempfile.TemporaryDirectory() as scratch:
        kind_by_name = bench.run_peer("layouts", "write", scratch, *data).output
        for name, kind in kind_by_name.items():
            path = Path(scratch) / name
            pipe = bench.run_pipe("readers.toml", f"--set=kind={kind}", f"--set=data={path}")
            peer_seconds = bench.run_peer("layouts", "load", path).output
            yield Comparison(f"Load {name}", "s", pipe.seconds, peer_seconds, pipe.megabytes)


@dataclass
class Job:
    """A job, and what it needs."""

    run: Callable[[Bench], Iterator[Comparison]]
    traces: bool = True
    unmonitored: bool = False
    log: bool = False
    simulators: bool = False

    def reason_to_skip(self, bench: Bench) -> str | None:
        if self.simulators and not bench.simulators:
            return "it runs the authors' own code, and --simulators names no folder of checkouts"
        if self.unmonitored and len(bench.crawl.unmonitored) < MIN_CLASS_SIZE:
            return f"the traces have fewer than {MIN_CLASS_SIZE} unmonitored pages"
        return None


def attribution_job(max_users: int, *solvers: str) -> Job:
    return Job(partial(attribution, max_users=max_users, solvers=solvers), traces=False, log=True)


def defenses_job(*names: str) -> Job:
    return Job(partial(defenses, names=names), simulators=True)


def recent_attack_job(network: str, per_site: int, steps: int) -> Job:
    run = partial(recent_attack, network=network, per_site=per_site, steps=steps)
    return Job(run, simulators=True)


JOBS = {
    "engine": Job(engine, traces=False),
    "defenses": defenses_job(
        "tamaraw", "wtf-pad", "wtf-pad-carried", "front", "regulator", "dynaflow"
    ),
    "traffic-sliver": defenses_job("traffic-sliver"),
    "palette": Job(palette, simulators=True),
    "25-users": attribution_job(25, "ova-libsvm", "ava-libsvm"),
    "100-users": attribution_job(100, "ova-libsvm", "ava-libsvm"),
    "400-users": attribution_job(400, "ova-liblinear-squared"),
    "closed-world": Job(partial(classical_attacks, open_world=False)),
    "open-world": Job(partial(classical_attacks, open_world=True), unmonitored=True),
    "rocket": Job(rocket_under_front),
    "rocket-open-world": Job(rocket_open_world, unmonitored=True),
    "loading": Job(loading),
    "readers": Job(readers, log=True),
    "training": Job(partial(training, per_site=10, steps=8, modes=("tuned",))),
    "timing-attacks": Job(timing_attacks),
    "wfcat": recent_attack_job("wfcat", per_site=20, steps=8),
    "df-multi": recent_attack_job("df-multi", per_site=10, steps=4),
    "laserbeak-tuned": recent_attack_job("tuned", per_site=4, steps=2),
    "laserbeak-attention": recent_attack_job("attention", per_site=4, steps=1),
    "ares": recent_attack_job("ares", per_site=8, steps=4),
    "stock-training": Job(partial(training, per_site=10, steps=5, modes=("tuned", "stock"))),
    "gpu-training": Job(partial(training, per_site=90, steps=300, modes=("tuned",))),
}


def describe_data(bench: Bench, jobs: list[Job]) -> Iterator[str]:
    """Yields a line for the traces and one for the log, if any of `jobs` uses them."""
    if any(job.traces for job in jobs):
        crawl = bench.crawl
        yield (
            f"Traces: {bench.given_traces or 'SYNTHETIC'}, {crawl.traces:,} in all, of "
            f"{crawl.sites:,} sites and {len(crawl.unmonitored):,} unmonitored pages."
        )
    if any(job.log for job in jobs):
        yield f"Query log: {bench.given_log or 'SYNTHETIC'}."


def print_table(bench: Bench, names: list[str], repeats: int) -> None:
    jobs = []
    for name in names:
        if reason := JOBS[name].reason_to_skip(bench):
            print(f"Skipped {name}: {reason}.")
        else:
            jobs.append(JOBS[name])
    if not jobs:
        return
    for line in describe_data(bench, jobs):
        print(line)

    print("\n| Job | Unit | pipe | Peer | Ratio | pipe's peak MB |")
    print("|---|---|--:|--:|--:|--:|", flush=True)
    for job in jobs:
        for row in medians(partial(job.run, bench), repeats):
            values = f"{row.pipe:.5g} | {row.peer:.5g} | {row.ratio():.2f}"
            print(f"| {row.job} | {row.unit} | {values} | {row.pipe_megabytes:.0f} |", flush=True)


def existing_path(argument: str) -> Path:
    path = Path(argument).expanduser().resolve()
    if not path.exists():
        raise argparse.ArgumentTypeError(f"{path} does not exist")
    return path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="+", choices=JOBS, metavar="JOB", help=", ".join(JOBS))
    parser.add_argument(
        "--traces", type=existing_path, help="a folder in Wang14's layout (default: synthetic)"
    )
    parser.add_argument(
        "--log", type=existing_path, help="a query log in AOL's layout (default: synthetic)"
    )
    parser.add_argument(
        "--simulators", type=existing_path, help="the folder of the authors' checkouts"
    )
    parser.add_argument("--python", default=sys.executable, help="the Python that runs the peers")
    parser.add_argument(
        "--pipe", type=existing_path, default=str(HERE.parent / "target/release/pipe")
    )
    parser.add_argument("--repeats", type=int, default=3, help="the runs behind each median")
    args = parser.parse_args()
    if args.traces and not args.traces.is_dir():
        parser.error(f"argument --traces: {args.traces} is not a folder")
    if args.repeats < 1:
        parser.error("argument --repeats: it must be at least 1")

    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(
            program=args.pipe,
            python=args.python,
            given_traces=args.traces,
            given_log=args.log,
            simulators=args.simulators,
            scratch=Path(scratch),
        )
        print_table(bench, args.jobs, args.repeats)


if __name__ == "__main__":
    main()
