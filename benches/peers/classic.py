"""Runs k-FP or CUMUL with scikit-learn, with the settings of traffic.toml.

    python -m peers.classic TRACES SITES UNMONITORED k-fp|cumul

It prints the seconds of each step, and the Multi-TPR.
"""

import json
import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np
from measure import Stopwatch
from sklearn import ensemble, pipeline, preprocessing, svm

from peers import features
from peers.traces import Array, read_dataset

KERNEL_CACHE_MB = 2000


def main() -> None:
    folder, sites, unmonitored, attack = sys.argv[1:]
    features_of: Callable[[Array, Array], Array]
    match attack:
        case "k-fp":
            features_of = features.kfp
            model = ensemble.RandomForestClassifier(n_estimators=1000, n_jobs=-1, random_state=0)
        case "cumul":
            features_of = features.cumul
            classifier = svm.SVC(C=2048, gamma=2, cache_size=KERNEL_CACHE_MB)
            model = pipeline.make_pipeline(preprocessing.MinMaxScaler((-1, 1)), classifier)
        case _:
            raise SystemExit(f"there is no peer of {attack}")

    watch = Stopwatch()
    with watch.step("load"):
        data = read_dataset(Path(folder), int(sites), int(unmonitored))
    with watch.step("features"):
        x = np.stack([features_of(*trace) for trace in data.traces])
    with watch.step("fit"):
        model.fit(x[: data.training_rows], data.labels[: data.training_rows])
    with watch.step("predict"):
        predictions = model.predict(x[data.training_rows :])
    print(json.dumps({"seconds": watch.seconds, "multi_tpr": data.multi_tpr(predictions)}))


if __name__ == "__main__":
    main()
