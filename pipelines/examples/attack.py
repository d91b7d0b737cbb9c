"""Answers each test row with the class of the nearest training row."""

import os

import numpy as np
import pyarrow as pa
from pyarrow import feather

features = feather.read_table(os.environ["PIPE_IN_FEATURES"] + "/features.arrow").to_pydict()
problems = feather.read_table(os.environ["PIPE_IN_SPLIT"] + "/problems.arrow").to_pylist()
values = np.log1p(features["values"])

rows = []
for number, problem in enumerate(problems):
    train = problem["train"] + problem["validation"]
    for row in problem["test"]:
        nearest = train[np.abs(values[train] - values[row]).sum(axis=1).argmin()]
        answer = features["class"][nearest]
        rows.append({"id": features["id"][row], "problem": number, "answer": answer})

feather.write_feather(pa.Table.from_pylist(rows), os.environ["PIPE_OUT"] + "/predictions.arrow")
