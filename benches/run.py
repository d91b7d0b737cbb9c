"""Prints a table of `pipe` beside its peers. benches/README.md describes the peers."""

import argparse
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from measure import HERE, Bench, Comparison, medians, time_process


def loading(bench: Bench) -> Iterator[Comparison]:
    pipe = bench.run_pipe("traffic.toml", "loaded", f"--set=data={bench.traces}")
    load = f"traces.load({str(bench.traces)!r}, 100, 9000)"
    program = f"import timeit, traces; print(timeit.timeit(lambda: {load}, number=1))"
    peer_seconds = bench.run_peer("-c", program).output
    yield Comparison("Load 18,000 traces", "s", pipe.seconds, peer_seconds, pipe.megabytes)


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
    data = [f"--set=data={bench.traces}", f"--set=traces.per_site={per_site}"]
    for network, inputs in inputs_by_network.items():
        script = ["networks.py", bench.traces, 100, 0, network, f"--steps={steps}"]
        peer_by_mode = {mode: bench.run_peer(*script, f"--mode={mode}").output for mode in modes}
        for setting in inputs:
            options = [*data, f"--only=network={network}", f"--set={setting}"]
            pipe = bench.run_pipe("traffic.toml", "network", *options)
            stats = pipe.node("network")["stats"]
            name = f"{network}, {setting.split('=')[1]}, {stats['device']} {stats['precision']}"
            for mode, peer in peer_by_mode.items():
                job = f"Train {name}, against {mode}"
                rate, peer_rate = stats["traces_per_second"], peer["traces_per_s"]
                yield Comparison(job, "traces/s", rate, peer_rate, pipe.megabytes)
            if setting == inputs[0]:
                job = f"Test {name}, against tuned"
                split = pipe.node("split")["stats"]
                rate = (split["validation"] + split["test"]) / stats["testing_seconds"]
                peer_rate = bench.run_peer(HERE / "inference.py", bench.peers, network).output
                yield Comparison(job, "traces/s", rate, peer_rate, pipe.megabytes)


def timing_attacks(bench: Bench) -> Iterator[Comparison]:
    """Trains for eight epochs on 30 sites, and tests on the last nine visits to each."""
    for attack in ("rf", "tik-tok"):
        options = [f"--set=data={bench.traces}", f"--only=network={attack}"]
        pipe = bench.run_pipe("timing.toml", *options)
        peer = bench.run_peer(HERE / "timing.py", bench.peers, bench.traces, attack).output
        job = f"Train {attack}, against tuned"
        rate = pipe.node("network")["stats"]["traces_per_second"]
        yield Comparison(job, "traces/s", rate, peer["traces_per_s"], pipe.megabytes)
        accuracy = pipe.node("score")["results"]["accuracy"]
        for batch_norm in ("running", "measured"):
            job = f"Its accuracy, against {batch_norm} norms"
            yield Comparison(job, "fraction", accuracy, peer[batch_norm], pipe.megabytes)


def recent_attack(bench: Bench, network: str, per_site: int, steps: int) -> Iterator[Comparison]:
    """Compares with the authors' own code. `pipe` trains on `per_site` visits to 50 sites."""
    options = [f"--set=data={bench.traces}", f"--set=per_site={per_site}"]
    pipe = bench.run_pipe("recent.toml", "network", *options, f"--only=network={network}")
    rate = pipe.node("network")["stats"]["traces_per_second"]
    peer_rates = bench.run_peer(HERE / "recent.py", bench.simulators, network, steps).output
    for layout, peer_rate in peer_rates.items():
        job = f"Train {network}, against the authors' code {layout}"
        yield Comparison(job, "traces/s", rate, peer_rate, pipe.megabytes)


def defenses(bench: Bench, names: tuple[str, ...]) -> Iterator[Comparison]:
    """Compares with the original simulators, on one thread as they are.

    Only `pipe`'s time includes reading and writing.
    """
    data = [f"--set=data={bench.traces}", "--set=traces.per_site=5"]
    for defense in names:
        options = [*data, f"--only=defense={defense}"]
        pipe = bench.run_pipe("traffic.toml", "defense", *options, threads=1)
        script = [HERE / "simulators.py", bench.traces, bench.simulators, defense]
        peer = bench.run_peer(*script).output
        # RegulaTor's simulator crashes on a few short traces. `pipe` is timed on those too, but is
        # credited only with the peer's packets.
        rate = peer["packets"] / pipe.node("defense")["seconds"]
        peer_rate = peer["packets"] / peer["seconds"]
        yield Comparison(f"Simulate {defense}", "packets/s", rate, peer_rate, pipe.megabytes)


def palette(bench: Bench) -> Iterator[Comparison]:
    """Compares with Palette's original scripts on one thread, from the same first site."""
    pipe = bench.run_pipe("palette.toml", f"--set=data={bench.traces}", threads=1)
    node, megabytes = pipe.node("defense"), pipe.megabytes
    sets = [[int(site) for site in found["sites"]] for found in node["stats"]["anonymity_sets"]]
    script = [HERE / "palette.py", bench.traces, bench.simulators / "Palette"]
    peer = bench.run_peer(*script, sets[0][0], node["params"]["shrink_steps"]).output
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


def classical_attacks(bench: Bench, unmonitored: int) -> Iterator[Comparison]:
    data = [f"--set=data={bench.traces}", f"--set=unmonitored={unmonitored}"]
    for attack in ("k-fp", "cumul"):
        pipe = bench.run_pipe("traffic.toml", "score", *data, f"--only=classic={attack}")
        peer = bench.run_peer("classic.py", bench.traces, 100, unmonitored, attack).output
        stats = pipe.node("classic")["stats"]
        peer_total = sum(peer[f"{step}_s"] for step in ("load", "features", "fit", "predict"))
        for step, seconds, peer_seconds in (
            ("files to score", pipe.seconds, peer_total),
            ("fit", stats["training_seconds"], peer["fit_s"]),
            ("predict", stats["testing_seconds"], peer["predict_s"]),
        ):
            job = f"{attack}, {unmonitored} unmonitored: {step}"
            yield Comparison(job, "s", seconds, peer_seconds, pipe.megabytes)


def rocket(bench: Bench, sites: int, unmonitored: int, defense: str) -> Iterator[Comparison]:
    """Both sides read the same files, into which `pipe` first exports the defended traces."""
    sizes = [f"--set=sites={sites}", f"--set=unmonitored={unmonitored}"]
    with tempfile.TemporaryDirectory() as scratch:
        folder = bench.traces
        if defense != "none":
            folder = Path(scratch) / "traces"
            export = [bench.program, "export", HERE / "rocket.toml", "defense", folder, *sizes]
            options = [f"--set=data={bench.traces}", f"--only=defense={defense}"]
            time_process([*export, *options], Path(scratch), prints_json=False)
        options = [*sizes, f"--set=data={folder}", "--only=defense=none"]
        pipe = bench.run_pipe("rocket.toml", "score", *options)
        peer = bench.run_peer("rocket.py", folder, sites, unmonitored)
    features_seconds, fit_seconds = pipe.node("features")["seconds"], pipe.node("model")["seconds"]
    name = f"Rocket, {sites} sites, {unmonitored} unmonitored, {defense}"
    for step, seconds, peer_seconds in (
        ("files to score", pipe.seconds, peer.seconds),
        ("features", features_seconds, peer.output["features_s"]),
        ("fit and predict", fit_seconds, peer.output["fit_s"]),
    ):
        yield Comparison(f"{name}: {step}", "s", seconds, peer_seconds, pipe.megabytes)
    rate = pipe.node("score")["results"]["multi_tpr"]
    peer_rate = peer.output["multi_tpr" if unmonitored else "accuracy"]
    yield Comparison(f"{name}: Multi-TPR", "fraction", rate, peer_rate, pipe.megabytes)


def attribution(bench: Bench, users: int, peers: tuple[str, ...]) -> Iterator[Comparison]:
    """Compares SVMs on queries. A peer's name starts with its multiclass scheme."""
    for peer_name in peers:
        scheme = peer_name.partition("-")[0]
        options = [f"--set=data={bench.log}", f"--set=users={users}", f"--only=scheme={scheme}"]
        pipe = bench.run_pipe("queries.toml", "scheme", *options)
        peer = bench.run_peer("queries.py", bench.log, users, peer_name).output
        job = f"{users} users, {peer_name}: fit and predict"
        seconds, peer_seconds = pipe.node("scheme")["seconds"], peer["fit_s"] + peer["predict_s"]
        yield Comparison(job, "s", seconds, peer_seconds, pipe.megabytes)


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
    layouts = HERE / "layouts.py"
    with tempfile.TemporaryDirectory() as scratch:
        kind_by_name = bench.run_peer(layouts, "write", scratch, bench.traces, bench.log).output
        for name, kind in kind_by_name.items():
            path = Path(scratch) / name
            pipe = bench.run_pipe("readers.toml", f"--set=kind={kind}", f"--set=data={path}")
            peer_seconds = bench.run_peer(layouts, "load", path).output
            yield Comparison(f"Load {name}", "s", pipe.seconds, peer_seconds, pipe.megabytes)


JOBS: dict[str, Callable[[Bench], Iterator[Comparison]]] = {
    "engine": engine,
    "defenses": partial(
        defenses, names=("tamaraw", "wtf-pad", "wtf-pad-carried", "front", "regulator", "dynaflow")
    ),
    "traffic-sliver": partial(defenses, names=("traffic-sliver",)),
    "palette": palette,
    "25-users": partial(attribution, users=25, peers=("ova-libsvm", "ava-libsvm")),
    "100-users": partial(attribution, users=100, peers=("ova-libsvm", "ava-libsvm")),
    "400-users": partial(attribution, users=400, peers=("ova-liblinear-squared",)),
    "closed-world": partial(classical_attacks, unmonitored=0),
    "open-world": partial(classical_attacks, unmonitored=9000),
    "rocket": partial(rocket, sites=50, unmonitored=0, defense="front"),
    "rocket-open-world": partial(rocket, sites=100, unmonitored=9000, defense="none"),
    "loading": loading,
    "readers": readers,
    "training": partial(training, per_site=10, steps=8, modes=("tuned",)),
    "timing-attacks": timing_attacks,
    "wfcat": partial(recent_attack, network="wfcat", per_site=20, steps=8),
    "df-multi": partial(recent_attack, network="df-multi", per_site=10, steps=4),
    "laserbeak-tuned": partial(recent_attack, network="tuned", per_site=4, steps=2),
    "laserbeak-attention": partial(recent_attack, network="attention", per_site=4, steps=1),
    "ares": partial(recent_attack, network="ares", per_site=8, steps=4),
    "stock-training": partial(training, per_site=10, steps=5, modes=("tuned", "stock")),
    "gpu-training": partial(training, per_site=90, steps=300, modes=("tuned",)),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="+", choices=JOBS)
    parser.add_argument("--traces", type=Path, default=Path(), help="the folder of Wang14")
    parser.add_argument("--log", type=Path, default=Path(), help="a query log in AOL's layout")
    parser.add_argument(
        "--peers", type=Path, required=True, help="the folder of the peers' scripts"
    )
    parser.add_argument(
        "--simulators", type=Path, default=Path(), help="the folder of the authors' checkouts"
    )
    parser.add_argument("--python", default=sys.executable, help="the Python that runs the peers")
    parser.add_argument("--pipe", type=Path, default=HERE.parent / "target/release/pipe")
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()
    bench = Bench(
        program=args.pipe,
        python=args.python,
        peers=args.peers.resolve(),
        traces=args.traces.resolve(),
        log=args.log.resolve(),
        simulators=args.simulators.resolve(),
    )
    print("| Job | Unit | pipe | Peer | Ratio | pipe's peak MB |\n|---|---|--:|--:|--:|--:|")
    for job in args.jobs:
        for row in medians(partial(JOBS[job], bench), args.repeats):
            values = f"{row.pipe:.5g} | {row.peer:.5g} | {row.ratio():.2f}"
            print(f"| {row.job} | {row.unit} | {values} | {row.pipe_megabytes:.0f} |", flush=True)


if __name__ == "__main__":
    main()
