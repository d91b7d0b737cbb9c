"""An attack that predicts for each test row the class of the nearest training row."""

import os

import numpy as np
import pyarrow as pa
from pyarrow import feather

features = feather.read_table(os.environ["PIPE_IN_FEATURES"] + "/features.arrow").to_pydict()
problems = feather.read_table(os.environ["PIPE_IN_SPLIT"] + "/problems.arrow").to_pylist()
values = np.log1p(features["values"])

predictions = []
# A split has one or more problems, such as folds. Each lists its rows by their positions.
for problem_index, problem in enumerate(problems):
    train_rows = problem["train"] + problem["validation"]
    for row in problem["test"]:
        distances = np.abs(values[train_rows] - values[row]).sum(axis=1)
        predicted_class = features["class"][train_rows[distances.argmin()]]
        predictions.append(
            {"id": features["id"][row], "problem": problem_index, "answer": predicted_class}
        )

output = os.environ["PIPE_OUT"] + "/predictions.arrow"
feather.write_feather(pa.Table.from_pylist(predictions), output)
