"""An example of a `command`: an attack in which the nearest training rows vote."""

import json
import os

import numpy as np
import pyarrow as pa
from pyarrow import feather

neighbours = json.loads(os.environ["PIPE_PARAMS"])["neighbours"]
features = feather.read_table(os.environ["PIPE_IN_FEATURES"] + "/features.arrow").to_pydict()
problems = feather.read_table(os.environ["PIPE_IN_SPLIT"] + "/problems.arrow").to_pylist()
values = np.log1p(np.abs(features["values"]))
# `None` is the class of unmonitored pages.
classes = list(dict.fromkeys(features["class"]))
labels = np.array([classes.index(name) for name in features["class"]])

predictions = []
# A split has one or more problems, such as folds. Each lists its rows by their positions, which
# are those of the features too unless a defense has made copies.
for number, problem in enumerate(problems):
    train = problem["train"]
    # A threshold is chosen on the validation rows, so those are predicted as well.
    for row in problem["validation"] + problem["test"]:
        nearest = np.abs(values[train] - values[row]).sum(axis=1).argsort()[:neighbours]
        shares = np.bincount(labels[train][nearest], minlength=len(classes)) / len(nearest)
        predictions.append({"id": features["id"][row], "problem": number, "probabilities": shares})

table = pa.Table.from_pylist(predictions, metadata={"pipe": json.dumps({"classes": classes})})
feather.write_feather(table, os.environ["PIPE_OUT"] + "/predictions.arrow")
