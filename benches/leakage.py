"""Times the estimates of leakage beside their peers, and compares the values.

    leakage.py WANG14 CHECKOUTS [--pipe PROGRAM] [--sites N]

CHECKOUTS is a folder with checkouts of notem/reWeFDE and veichta/DeepSE-WF. They need SciPy,
statsmodels, dill, tqdm and PyTorch. The WeFDE peers are slow, so they get evenly spaced features,
on one core. Their time for all features is that times the number of features, over the cores.
"""

import argparse
import collections
import collections.abc
import importlib
import json
import os
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
from measure import HERE, TimedProcess, time_process
from numpy.typing import NDArray

T = TypeVar("T")
Array = NDArray[Any]

CORES = len(os.sched_getaffinity(0))
DRAWS = 5000


def timed(work: Callable[[], T], repeats: int = 1) -> tuple[T, float]:
    """Returns the result of `work`, and its least time."""
    seconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = work()
        seconds.append(time.perf_counter() - start)
    return result, min(seconds)


def report(job: str, ours: float, peer: float, agreement: str) -> None:
    print(f"| {job} | {ours:.3f} | {peer:.3f} | {peer / ours:.1f} | {agreement} |", flush=True)


def read_table(node: Any, name: str) -> Any:
    return pa.ipc.open_file(pa.memory_map(f"{node['path']}/{name}.arrow")).read_all()


def matrix(table: Any, column: str) -> Array:
    values: Array = table[column].combine_chunks().flatten().to_numpy()
    return values.reshape(len(table), -1)


def site_numbers(table: Any) -> Array:
    return np.array([int(site) for site in table["class"].to_pylist()])


def compare_features(run: TimedProcess, traces: Path, checkout: Path) -> None:
    """reWeFDE extracts the features of each site's first visit."""
    sys.path.insert(0, str(checkout / "preprocess"))
    extractor = importlib.import_module("extract")
    # It passes a number of points as a float, which NumPy no longer takes.
    vars(extractor.Cumul)["numpy"] = SimpleNamespace(
        interp=np.interp, linspace=lambda start, stop, count: np.linspace(start, stop, int(count))
    )
    table = read_table(run.node("features"), "features")
    ours = matrix(table, "values")
    names = [sample.split("@")[0] for sample in table["id"].to_pylist()]
    rows = [row for row, name in enumerate(names) if name.endswith("-0")]
    visits = [np.loadtxt(traces / names[row]).T for row in rows]
    inputs = [((times - times[0]).tolist(), signs.astype(int).tolist()) for times, signs in visits]
    theirs, seconds = timed(lambda: np.array([extractor.extract(*trace) for trace in inputs]))
    difference = np.max(np.abs(ours[rows] - theirs) / np.maximum(np.abs(theirs), 1))
    for_all_cells = seconds * ours[:, 0].sum(dtype=float) / ours[rows, 0].sum() / CORES
    ours_seconds = run.node("features")["seconds"]
    report("Features, reWeFDE", ours_seconds, for_all_cells, f"within {difference:.0e}")


def numpy_leakage(values: Array, sites: Array) -> float:
    """WeFDE's estimate in vectorised NumPy, in 32 bits and with equal values merged."""
    rng = np.random.default_rng(1)
    by_site = [values[sites == site] for site in np.unique(sites)]
    widths, draws = [], []
    for visits in by_site:
        low, high = np.percentile(visits, [25, 75])
        spread = min(visits.std(), 0.7413 * (high - low) or visits.std())
        widths.append(float(spread * len(visits) ** -0.2) or 0.001)
        draws.append(rng.normal(rng.choice(visits, DRAWS // len(by_site)), widths[-1]))
    points = np.concatenate(draws)
    densities = np.empty((len(by_site), len(points)))
    for site, (visits, width) in enumerate(zip(by_site, widths, strict=True)):
        centres, counts = np.unique(visits, return_counts=True)
        exponents = (centres[:, None] - points).astype(np.float32)
        exponents *= exponents
        exponents *= -0.5 / width**2
        # Values that underflow are slow to compute with.
        kernels = np.exp(np.maximum(exponents, -60, out=exponents), out=exponents)
        densities[site] = counts.astype(np.float32) @ kernels / (width * len(visits))
    posteriors = densities / densities.sum(axis=0)
    return float(np.log2(len(by_site)) + (posteriors * np.log2(posteriors)).sum(axis=0).mean())


def compare_leakages(run: TimedProcess, checkout: Path) -> None:
    sys.path.insert(0, str(checkout / "analysis"))
    vars(collections)["Iterable"] = collections.abc.Iterable
    table = read_table(run.node("features"), "features")
    features, sites = matrix(table, "values"), site_numbers(table)
    data = SimpleNamespace(
        sites=list(np.unique(sites)),
        get_site=lambda site, column: features[sites == site, column].astype(float),
    )
    modeler = importlib.import_module("fingerprint_modeler").WebsiteFingerprintModeler(data)
    metrics = json.loads(Path(run.node("wefde")["path"], "metrics.json").read_text())
    by_feature = metrics["details"]["leakage"]
    ours = np.array([row[by_feature["columns"].index("bits")] for row in by_feature["rows"]])

    def compare(name: str, step: int, leakage: Callable[[int], float]) -> None:
        columns = range(0, len(ours), step)
        theirs, seconds = timed(lambda: np.array([leakage(column) for column in columns]))
        # Each feature is measured twice, the second time with shuffled sites.
        for_all = seconds / len(columns) * 2 * len(ours) / CORES
        agreement = (
            f"{len(columns)} within {np.abs(ours[columns] - theirs).max():.3f} bits; "
            f"the first {ours[0]:.3f} and {theirs[0]:.3f}"
        )
        report(f"Leakages, {name}", run.node("wefde")["seconds"], for_all, agreement)

    compare("reWeFDE", 700, lambda column: modeler.information_leakage(column)[0])
    compare("NumPy", 20, lambda column: numpy_leakage(features[:, column].astype(float), sites))


def read_test_rows(node: Any, column: str) -> tuple[Array, Array]:
    """Returns a column of lists for the test rows, and their sites."""
    table = read_table(node, "predictions")
    is_test = np.array(table["role"].to_pylist()) == "test"
    return matrix(table, column)[is_test], site_numbers(table)[is_test]


def second_half(sites: Array) -> Array:
    """Takes every other row of each site, as `pipe` does."""
    is_second = np.zeros(len(sites), dtype=bool)
    for site in np.unique(sites):
        is_second[np.flatnonzero(sites == site)[1::2]] = True
    return is_second


def numpy_bound(probabilities: Array, sites: Array) -> float:
    """The recalibrated lower bound, for sites with equally many rows."""
    is_second, site_count = second_half(sites), probabilities.shape[1]
    raised, scores = np.sqrt(np.sqrt(probabilities.astype(float))), []
    for _ in range(6):
        of_true_site = raised[np.arange(len(sites)), sites] / raised.sum(axis=1)
        for share in [0.0001, 0.001, 0.01, 0.03, 0.1, 0.3, 0.6, 0.9]:
            logs = np.log2((1 - share) * of_true_site + share / site_count)
            scores.append(np.bincount(is_second, logs) / len(sites))
        raised *= raised
    best = np.argmax(scores, axis=0)
    return float(np.log2(site_count) + scores[best[0]][1] + scores[best[1]][0])


def compare_whole_traces(runs: list[TimedProcess], checkout: Path) -> None:
    """Both sides start from the network's file of predictions."""
    sys.path.insert(0, str(checkout / "utils"))
    knn, network = importlib.import_module("knn"), runs[0].node("network")

    def deep_se() -> Array:
        embeddings, sites = read_test_rows(network, "embedding")
        is_second, estimates = second_half(sites), []
        for is_query in [is_second, ~is_second]:
            distances = knn.compute_distance(embeddings[~is_query], embeddings[is_query])
            inputs = (distances, sites[~is_query], sites[is_query])
            estimates.append([knn.knn_mi(*inputs), knn.knn_ber(*inputs)[0]])
        means: Array = np.mean(estimates, axis=0)
        return means

    def least_seconds(stage: str) -> float:
        return float(min(run.node(stage)["seconds"] for run in runs))

    (bits, error_bound), seconds = timed(deep_se, len(runs))
    ours = runs[0].node("deep_se")["results"]
    agreement = (
        f"{ours['neighbour_bits']:.4f} and {bits:.4f} bits; "
        f"bounds of {ours['neighbour_error_bound']:.4f} and {error_bound:.4f}"
    )
    report("DeepSE-WF, its authors' code", least_seconds("deep_se"), seconds, agreement)

    bits, seconds = timed(lambda: numpy_bound(*read_test_rows(network, "probabilities")), len(runs))
    ours_bits = runs[0].node("bound")["results"]["recalibrated_bound_bits"]
    agreement = f"{ours_bits:.4f} and {bits:.4f} bits"
    report("Lower bound, NumPy", least_seconds("bound"), seconds, agreement)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("traces", type=Path)
    parser.add_argument("checkouts", type=Path)
    parser.add_argument("--pipe", type=Path, default=HERE.parent / "target/release/pipe")
    parser.add_argument("--sites", type=int, default=100)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        command = [arguments.pipe, "run", HERE / "leakage.toml", "--json", "--jobs", 1]
        command += ["--set", f"data={arguments.traces}", "--set", f"sites={arguments.sites}"]
        command += ["--cache", f"{scratch}/cache", "--out", f"{scratch}/out"]
        run = time_process(command)
        print(f"The whole manifest took {run.seconds:.1f} s, and {run.megabytes:.0f} MB.")
        print("| Job, peer | `pipe`, s | Peer, s | Ratio | Values |")
        compare_features(run, arguments.traces, arguments.checkouts / "reWeFDE")
        compare_leakages(run, arguments.checkouts / "reWeFDE")
        forced = [*command, "--force", "deep_se", "--force", "bound"]
        runs = [time_process(forced) for _ in range(5)]
        compare_whole_traces(runs, arguments.checkouts / "DeepSE-WF")


if __name__ == "__main__":
    main()
