"""Adds dummy cells at random times, in random directions."""

import json
import os

import numpy as np
import pyarrow as pa
from pyarrow import feather

dummies = json.loads(os.environ["PIPE_PARAMS"])["dummies"]
rng = np.random.default_rng(int(os.environ["PIPE_SEED"]))
traces = feather.read_table(os.environ["PIPE_IN_TRACES"] + "/traces.arrow", memory_map=True)
if any(traces["size"].to_pylist()):
    raise SystemExit("it works on cells of one size; load the traces without `sizes = true`")

rows = []
for row, name in enumerate(traces["id"].to_pylist()):
    trace = {key: np.array(traces[key][row].values) for key in ("time_ns", "direction", "dummy")}
    added = {
        "time_ns": rng.integers(0, trace["time_ns"][-1] + 1, dummies),
        "direction": rng.choice([1, -1], dummies).astype(np.int8),
        "dummy": np.ones(dummies, bool),
    }
    order = np.append(trace["time_ns"], added["time_ns"]).argsort(kind="stable")
    rows.append({"id": name} | {key: np.append(trace[key], added[key])[order] for key in trace})

defended = pa.Table.from_pylist(rows)
feather.write_feather(defended, os.environ["PIPE_OUT"] + "/traces.arrow", chunksize=256)
