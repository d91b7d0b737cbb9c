"""The stages of kinds.toml, as one would write them with NumPy, pandas, scikit-learn and PyTorch.

    python -m peers.kinds STAGE INPUT_FOLDER...

This prints the seconds that it takes to get from the inputs' files to a file of the result. Without
arguments, it lists the stages that have a peer.
"""

import json
import pickle
import random
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import torch
from measure import repeat_briefly
from scipy import sparse
from sklearn import (
    cluster,
    dummy,
    ensemble,
    linear_model,
    metrics,
    mixture,
    model_selection,
    naive_bayes,
    neighbors,
    pipeline,
    preprocessing,
    svm,
    tree,
)
from sklearn.feature_extraction.text import CountVectorizer

from peers.features import MAX_CELLS, cumul, tam
from peers.queries import WORD_PATTERN
from peers.traces import Array

CLUSTERS = 20
TICK_NS = 10_000_000
OVERLAPS = (0.1, 0.2, 0.3, 0.4, 0.5)
TABS = 2

Forest = partial(ensemble.RandomForestClassifier, n_jobs=-1)


# Reading the outputs of `pipe`


def read_table(folder: Path, name: str) -> Any:
    return pa.ipc.open_file(pa.memory_map(str(folder / f"{name}.arrow"))).read_all()


def flatten(lists: Any) -> tuple[Array, Array]:
    """Returns all the items of a column of lists, and the offset at which each list starts."""
    combined = lists.combine_chunks()
    return combined.values.to_numpy(zero_copy_only=False), combined.offsets.to_numpy()


def each_trace(folder: Path) -> Iterator[tuple[Array, Array]]:
    """Yields the times in seconds and the directions of each trace."""
    for batch in read_table(folder, "traces").to_batches():
        seconds = batch["time_ns"].values.to_numpy() / 1e9
        directions = batch["direction"].values.to_numpy()
        for start, end in pairwise(batch["direction"].offsets.to_numpy()):
            yield seconds[start:end], directions[start:end]


def class_indices(rows: Any) -> Array:
    """Numbers the classes in order of appearance, which puts the unmonitored class last."""
    return pd.factorize(rows["class"].to_pandas(), use_na_sentinel=False)[0]


def read_features(folder: Path) -> tuple[Array, Array]:
    """Returns a dense matrix, or a sparse one of which words occur, and each row's class."""
    rows = read_table(folder, "features")
    values, offsets = flatten(rows["values"])
    if "columns" not in rows.column_names:
        return values.reshape(len(rows), -1), class_indices(rows)
    columns, _ = flatten(rows["columns"])
    occurs = sparse.csr_array((np.ones(len(values)), columns.astype(np.int32), offsets))
    return occurs, class_indices(rows)


@dataclass
class Problem:
    """The rows of a split that has one problem. The validation rows count as training rows."""

    x_train: Array
    y_train: Array
    x_test: Array


def read_problem(features: Path, split: Path) -> Problem:
    x, y = read_features(features)
    (rows,) = read_table(split, "problems").to_pylist()
    train = rows["train"] + rows["validation"]
    return Problem(x[train], y[train], x[rows["test"]])


def read_predictions(folder: Path) -> tuple[Array, Array]:
    """Returns the index of each row's true class, and its probability of each class.

    For a model that gives no probabilities, the second value is its flattened rankings.
    """
    rows = read_table(folder, "predictions")
    classes = pd.Index(json.loads(rows.schema.metadata[b"pipe"])["classes"])
    # A class that the model lacks has the index -1, and becomes the last, unmonitored, class.
    y_true = classes.get_indexer(rows["class"].to_pandas()) % len(classes)
    probabilities, _ = flatten(rows["probabilities"])
    if len(probabilities) == 0:
        return y_true, flatten(rows["ranking"])
    return y_true, probabilities.reshape(len(rows), -1)


# Traces that are made from others. Times stay in whole nanoseconds, as `pipe` stores them.


def cells_of_each_trace(folder: Path) -> list[tuple[Array, Array]]:
    """Returns views of the times and the directions of each trace."""
    traces = []
    for batch in read_table(folder, "traces").to_batches():
        times_ns = batch["time_ns"].values.to_numpy()
        directions = batch["direction"].values.to_numpy()
        for start, end in pairwise(batch["direction"].offsets.to_numpy().tolist()):
            traces.append((times_ns[start:end], directions[start:end]))
    return traces


def coarsen(traces: Path) -> object:
    batches = []
    for batch in read_table(traces, "traces").to_batches():
        times_ns = batch["time_ns"].values.to_numpy() // TICK_NS
        times_ns *= TICK_NS
        directions = batch["direction"]
        batches.append((times_ns, directions.values.to_numpy(), directions.offsets.to_numpy()))
    return batches


def cut_in_half(traces: Path) -> object:
    halves = []
    for times_ns, directions in cells_of_each_trace(traces):
        kept = times_ns.searchsorted(times_ns[-1] // 2, side="right")
        halves.append((times_ns[:kept], directions[:kept]))
    return halves


def merge(traces: Path, split: Path) -> object:
    """Merges two tabs by TMWF's rule. A stable sort of two sorted runs takes linear time."""
    loads, labels = cells_of_each_trace(traces), class_indices(read_table(traces, "traces"))
    (problem,) = read_table(split, "problems").to_pylist()
    merged: list[object] = []
    for side in problem.values():
        wanted = len(merged) + len(side)
        while len(merged) < wanted:
            rows, overlap = random.sample(side, TABS), random.choice(OVERLAPS)
            (first_ns, first_directions), (second_ns, second_directions) = (loads[r] for r in rows)
            end_ns, duration_ns = int(first_ns[-1]), int(second_ns[-1])
            opening_ns = round((1 - overlap) * end_ns)
            overlapped = second_ns.searchsorted(end_ns - opening_ns)
            if overlapped == len(second_ns):
                continue
            clean_start_ns = opening_ns + int(second_ns[overlapped])
            if (1 - overlap) * (opening_ns + duration_ns) - clean_start_ns < duration_ns / 10:
                continue
            times_ns = np.concatenate([first_ns, second_ns + opening_ns])
            order = times_ns.argsort(kind="stable")
            directions = np.concatenate([first_directions, second_directions])
            merged.append((times_ns[order], directions[order], labels[rows]))
    return merged


# Features and overheads of traces


def for_each_trace(features_of: Callable[[Array, Array], Array]) -> Callable[[Path], object]:
    return lambda traces: np.concatenate([features_of(*trace) for trace in each_trace(traces)])


def sequence(seconds: Array, _directions: Array) -> Array:
    zero = np.float32(0)
    return np.diff(seconds[:MAX_CELLS].astype(np.float32), prepend=zero, append=zero)


def metadata(seconds: Array, directions: Array) -> Array:
    cells, duration = len(directions), seconds[-1]
    outgoing = np.count_nonzero(directions > 0)
    incoming = cells - outgoing
    shares = [incoming / cells, outgoing / cells]
    return np.array([cells, incoming, outgoing, *shares, duration, duration / cells], np.float32)


def counts(_seconds: Array, directions: Array) -> Array:
    outgoing = np.count_nonzero(directions > 0)
    return np.array([outgoing, len(directions) - outgoing], np.float32)


def overhead(original: Path, defended: Path) -> object:
    def totals(folder: Path) -> Array:
        """Returns the cells, the outgoing cells and the duration of each trace."""
        rows = []
        for seconds, directions in each_trace(folder):
            rows.append((len(directions), (directions > 0).sum(), seconds[-1]))
        return np.array(rows)

    def real_times(folder: Path) -> Array:
        """Returns the times of all real outgoing cells, and then of all real incoming ones."""
        table = read_table(folder, "traces")
        times, signs, dummy = (
            flatten(table[name])[0] for name in ("time_ns", "direction", "dummy")
        )
        return np.concatenate([times[~dummy & (signs == sign)] for sign in (1, -1)])

    before, after = totals(original), totals(defended)
    delays = (real_times(defended) - real_times(original)).clip(0)
    delay_summary = delays.mean(), np.quantile(delays, 0.95), delays.max()
    return after.sum(0) / before.sum(0), np.median(after / before, 0), delay_summary


# Learners


def learner(*steps: object) -> Callable[[Path, Path], object]:
    """Returns a peer that fits a scikit-learn pipeline of `steps`, and predicts the test rows."""

    def fit_and_predict(features: Path, split: Path) -> object:
        problem = read_problem(features, split)
        model = pipeline.make_pipeline(*steps).fit(problem.x_train, problem.y_train)
        predict = getattr(model, "predict_proba", model.predict)
        return predict(problem.x_test)

    return fit_and_predict


def k_means(features: Path, split: Path) -> object:
    x = preprocessing.minmax_scale(read_problem(features, split).x_test)
    return cluster.KMeans(CLUSTERS, init="random", n_init=1, tol=0, max_iter=500).fit_predict(x)


def em(features: Path, split: Path) -> object:
    x = preprocessing.minmax_scale(read_problem(features, split).x_test)
    start = cluster.KMeans(CLUSTERS, init="random", n_init=10, tol=0, max_iter=500).fit(x)
    model = mixture.GaussianMixture(
        CLUSTERS,
        covariance_type="diag",
        tol=1e-6,
        means_init=start.cluster_centers_,
        init_params="random_from_data",
    )
    return model.fit_predict(x)


def mlp(features: Path, split: Path) -> object:
    """Trains as `pipe` does, except that it does not validate after each epoch."""
    nn, hidden, epochs, batch_size = torch.nn, 32, 40, 50
    problem = read_problem(features, split)
    scaler = preprocessing.StandardScaler().fit(problem.x_train)
    x, y = torch.tensor(scaler.transform(problem.x_train)), torch.tensor(problem.y_train)
    model = nn.Sequential(
        nn.Linear(x.shape[1], hidden, bias=False),
        nn.BatchNorm1d(hidden),
        nn.ReLU(),
        nn.Linear(hidden, int(y.max()) + 1),
    )
    # `pipe` keeps 5% of these rows for validation, so an epoch has only 95% of them.
    steps = len(x) * 95 // (100 * batch_size)
    optimiser = torch.optim.Adam(model.parameters(), fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 3e-3, epochs * steps, pct_start=0.2)
    for _ in range(epochs):
        for batch in torch.randperm(len(x))[: batch_size * steps].view(-1, batch_size):
            optimiser.zero_grad()
            loss = nn.functional.cross_entropy(model(x[batch]), y[batch], label_smoothing=0.1)
            torch.autograd.backward(loss)
            optimiser.step()
            schedule.step()
    x_test = torch.tensor(scaler.transform(problem.x_test))
    return model.eval()(x_test).softmax(1).detach().numpy()


def simattack(features: Path, split: Path) -> object:
    """Scores all pairs of a test query and a user from one sparse product.

    A pair's score is the sum of the query's similarities to the user's history, with weights of
    1/2, 1/4 and so on from the highest down. SimAttack doubles the last weight, and this does not.
    """
    problem = read_problem(features, split)
    query_count, user_count = problem.x_test.shape[0], problem.y_train.max() + 1
    test, train = preprocessing.normalize(problem.x_test), preprocessing.normalize(problem.x_train)
    cosines = (test @ train.T).tocoo()
    pairs = cosines.row.astype(np.int64) * user_count + problem.y_train[cosines.col]

    order = np.lexsort((-cosines.data, pairs))
    pairs, positions = pairs[order], np.arange(len(order))
    starts_a_pair = np.diff(pairs, prepend=-1)
    ranks = positions - np.maximum.accumulate(np.where(starts_a_pair, positions, 0))
    weighted = cosines.data[order] * 0.5 ** (ranks + 1)
    scores = np.bincount(pairs, weighted, minlength=query_count * user_count)
    return scores.reshape(query_count, -1).argmax(1)


def mean_probabilities(*models: Path) -> object:
    mean = np.mean([read_predictions(model)[1] for model in models], 0)
    top_ten = np.argpartition(-mean, 10, 1)[:, :10]
    return mean, top_ten


# Metrics and splits


def closed_world(model: Path) -> object:
    y_true, probabilities = read_predictions(model)
    top_k = [metrics.top_k_accuracy_score(y_true, probabilities, k=k) for k in (1, 2, 5)]
    return top_k, metrics.confusion_matrix(y_true, probabilities.argmax(1))


def open_world(model: Path) -> object:
    y_true, probabilities = read_predictions(model)
    unmonitored = probabilities.shape[1] - 1
    confidence, y_predicted = probabilities[:, :unmonitored].max(1), probabilities.argmax(1)
    two_class_curve = metrics.roc_curve(y_true != unmonitored, confidence)
    multi_class_curve = metrics.roc_curve(y_true == y_predicted, confidence)
    return [two_class_curve, multi_class_curve], metrics.confusion_matrix(y_true, y_predicted)


def multi_label(model: Path) -> object:
    """Gives P@k, MAP@k and AUC. The first two use the stored rankings, and sort no scores."""
    rows = read_table(model, "predictions")
    classes = pd.Index(json.loads(rows.schema.metadata[b"pipe"])["classes"])
    labels, offsets = flatten(rows["labels"])
    y_true = np.zeros((len(rows), len(classes)), bool)
    y_true[np.repeat(np.arange(len(rows)), np.diff(offsets)), classes.get_indexer(labels)] = True
    guesses = flatten(rows["ranking"])[0].reshape(len(rows), -1)[:, :TABS]
    precisions = np.take_along_axis(y_true, guesses, 1).mean(0).cumsum() / np.arange(1, TABS + 1)
    scores = flatten(rows["probabilities"])[0].reshape(len(rows), -1)
    return precisions[-1], precisions.mean(), metrics.roc_auc_score(y_true, scores, average=None)


def attribution(model: Path) -> object:
    y_true, (rankings, offsets) = read_predictions(model)
    first_guesses = rankings[offsets[:-1]]
    return metrics.multilabel_confusion_matrix(y_true, first_guesses)


def bayes_bound(features: Path) -> object:
    x, y = read_features(features)
    is_monitored = y < y.max()
    x, y = x[is_monitored], y[is_monitored]
    errors = [1 - Forest(200, oob_score=True).fit(x, y).oob_score_]
    for rows in (x, preprocessing.scale(x)):
        _, nearest = neighbors.NearestNeighbors(n_neighbors=1, n_jobs=-1).fit(rows).kneighbors()
        errors.append((y[nearest[:, 0]] != y).mean())
    return min(errors)


def holdout(traces: Path) -> object:
    y = class_indices(read_table(traces, "traces"))
    rest, test = model_selection.train_test_split(np.arange(len(y)), test_size=0.3, stratify=y)
    return model_selection.train_test_split(rest, test_size=0.05), test


def folds(traces: Path) -> object:
    y = class_indices(read_table(traces, "traces"))
    parts = model_selection.StratifiedKFold(10, shuffle=True).split(y, y)
    return [(model_selection.train_test_split(rest, test_size=0.05), test) for rest, test in parts]


# Query logs


def all_words(log: Path) -> object:
    vectorizer = CountVectorizer(lowercase=False, token_pattern=WORD_PATTERN, ngram_range=(1, 2))
    return vectorizer.fit_transform(read_table(log, "queries")["text"].to_pylist())


def log_profile(log: Path) -> object:
    """Counts words where `pipe` counts stems, because pandas has no stemmer."""
    rows = read_table(log, "queries").select(["user", "time", "text"]).to_pandas()
    words, times = rows.text.str.findall(WORD_PATTERN), rows.time.dt
    by_user = rows.assign(words=words.str.len(), weekday=times.dayofweek < 5).groupby("user")
    habits = by_user.agg({"time": ["size", "min", "max"], "words": "mean", "weekday": "mean"})
    maxima = []
    for period in ("D", "W", "M"):
        queries_per_period = rows.groupby(["user", times.to_period(period)]).size()
        maxima.append(queries_per_period.groupby("user").max())
    return habits, maxima, words.explode().value_counts()


def select_users(log: Path) -> object:
    rows = read_table(log, "queries").to_pandas()
    span = rows.groupby("user").time.agg(["min", "max"])
    active = span[(span["min"] < "2006-05-01") & (span["max"] >= "2006-05-01")]
    return rows[rows.user.isin(active.sample(len(span) // 100).index)]


# The keys are the names of stages in kinds.toml.
PEERS: dict[str, Callable[..., object]] = {
    "coarsened": coarsen,
    "cut": cut_in_half,
    "merged": merge,
    "multi_label": multi_label,
    "sequence": for_each_trace(sequence),
    "metadata": for_each_trace(metadata),
    "counts": for_each_trace(counts),
    "cumul": for_each_trace(cumul),
    "tam": for_each_trace(tam),
    "overhead": overhead,
    "k_means": k_means,
    "simattack": simattack,
    "closed_world": closed_world,
    "open_world": open_world,
    "attribution": attribution,
    "bayes_bound": bayes_bound,
    "holdout": holdout,
    "folds": folds,
    "all_words": all_words,
    "log_profile": log_profile,
    "em": em,
    "mlp": mlp,
    "users": select_users,
    "ensemble": mean_probabilities,
    "dense_svm": learner(preprocessing.MinMaxScaler((-1, 1)), svm.SVC(C=32, gamma=2)),
    "dense_tree": learner(tree.DecisionTreeClassifier()),
    "dense_forest": learner(Forest(50)),
    "dense_logistic": learner(
        preprocessing.StandardScaler(), linear_model.LogisticRegression(C=0.1, max_iter=2000)
    ),
    "dense_bayes": learner(naive_bayes.GaussianNB()),
    "knn": learner(preprocessing.StandardScaler(), neighbors.KNeighborsClassifier(9)),
    "zero_r": learner(dummy.DummyClassifier()),
    "sparse_svm": learner(svm.LinearSVC(loss="hinge")),
    "sparse_forest": learner(Forest(10)),
    "sparse_logistic": learner(linear_model.LogisticRegression(max_iter=2000)),
}


def time_peer(peer: Callable[..., object], inputs: list[Path]) -> float:
    start = time.perf_counter()
    with tempfile.TemporaryFile() as file:
        pickle.dump(peer(*inputs), file, protocol=5)
        return time.perf_counter() - start


def main() -> None:
    if len(sys.argv) == 1:
        print(json.dumps(list(PEERS)))
        return
    warnings.simplefilter("ignore")
    stage, *folders = sys.argv[1:]
    run = partial(time_peer, PEERS[stage], [Path(folder) for folder in folders])
    print(min(repeat_briefly(run, seconds_of=float)))


if __name__ == "__main__":
    main()
