"""Adds dummy cells at random times, in random directions."""

import json
import os

import numpy as np
import pyarrow as pa
from pyarrow import feather

dummies = json.loads(os.environ["PIPE_PARAMS"])["dummies"]
rng = np.random.default_rng(int(os.environ["PIPE_SEED"]))
traces = feather.read_table(os.environ["PIPE_IN_TRACES"] + "/traces.arrow").to_pylist()

for trace in traces:
    added = {
        "time_ns": rng.integers(0, trace["time_ns"][-1] + 1, dummies),
        "direction": rng.choice([1, -1], dummies),
        "dummy": np.ones(dummies, bool),
    }
    order = np.append(trace["time_ns"], added["time_ns"]).argsort(kind="stable")
    for column, values in added.items():
        trace[column] = np.append(trace[column], values)[order]

feather.write_feather(pa.Table.from_pylist(traces), os.environ["PIPE_OUT"] + "/traces.arrow")
