"""Attributes queries to their users with scikit-learn's linear SVMs, as queries.toml does.

    python -m peers.queries LOG USERS ova-libsvm|ava-libsvm|ova-liblinear-squared

It takes at most USERS users, those with the lowest ids, and tests on the last third of the log's
days. For AOL's log, that is May 2006. It prints the number of users, the first day of testing, the
seconds of each step, and the mean of the users' true positive rates.
"""

import csv
import json
import sys
import warnings
from typing import Any

import pandas as pd
from measure import Stopwatch
from scipy import sparse
from sklearn import exceptions, multiclass, svm
from sklearn.feature_extraction.text import CountVectorizer

# This matches a word as WEKA's tokenizer finds it.
WORD_PATTERN = r"[^ .,;:'\"()?!]+"
COST = 336
KERNEL_CACHE_MB = 2000


def read_log(path: str) -> Any:
    """Reads a log in AOL's layout. Like `pipe`, it drops the queries that are empty or `-`."""
    log = pd.read_table(
        path,
        usecols=["AnonID", "Query", "QueryTime"],
        dtype={"Query": str},
        parse_dates=["QueryTime"],
        quoting=csv.QUOTE_NONE,
        na_filter=False,
    )
    return log[~log.Query.isin(["", "-"])]


def first_test_day(times: Any) -> Any:
    first_day = times.min().normalize()
    days = (times.max() - first_day).days + 1
    if days < 2:
        raise SystemExit("the log must span two days or more, to train on one and test on another")
    return first_day + pd.Timedelta(days=2 * days // 3)


def bag_of_words(queries: Any, is_training: Any) -> Any:
    """Returns which words of the training rows each query has, and then its number of words."""
    vectorizer = CountVectorizer(lowercase=False, token_pattern=WORD_PATTERN, binary=True)
    occurs = vectorizer.fit(queries[is_training]).transform(queries)
    lengths = queries.str.count(WORD_PATTERN).to_numpy(float)
    return sparse.hstack([occurs, lengths[:, None]], format="csr")


def build_model(solver: str) -> Any:
    """LIBSVM is all-vs-all by itself. The machines of one-vs-all are fitted on all cores."""
    libsvm = svm.SVC(C=COST, kernel="linear", cache_size=KERNEL_CACHE_MB)
    match solver:
        case "ava-libsvm":
            return libsvm
        case "ova-libsvm":
            return multiclass.OneVsRestClassifier(libsvm, n_jobs=-1)
        case "ova-liblinear-squared":
            liblinear = svm.LinearSVC(C=COST, loss="squared_hinge", dual=False)
            return multiclass.OneVsRestClassifier(liblinear, n_jobs=-1)
        case _:
            raise SystemExit(f"there is no solver {solver}")


def main() -> None:
    path, max_users, solver = sys.argv[1:]
    # At this cost, LIBLINEAR reaches its limit of iterations for some users.
    warnings.filterwarnings("ignore", category=exceptions.ConvergenceWarning)
    model, log = build_model(solver), read_log(path)
    test_from = first_test_day(log.QueryTime)
    log = log[log.AnonID.rank(method="dense") <= int(max_users)]
    is_training = (log.QueryTime < test_from).to_numpy()
    x, users = bag_of_words(log.Query, is_training), log.AnonID.to_numpy()
    x_train, x_test, test_users = x[is_training], x[~is_training], users[~is_training]

    watch = Stopwatch()
    with watch.step("fit"):
        model.fit(x_train, users[is_training])
    with watch.step("predict"):
        predictions = model.predict(x_test)
    tpr_by_user = pd.Series(predictions == test_users).groupby(test_users).mean()
    result = {
        "users": log.AnonID.nunique(),
        "test_from": test_from.date().isoformat(),
        "seconds": watch.seconds,
        "mean_tpr": tpr_by_user.mean(),
    }
    print(json.dumps(result))


if __name__ == "__main__":
    main()
