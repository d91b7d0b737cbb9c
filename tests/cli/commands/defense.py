"""A defense that adds dummy cells at random times and in random directions."""

import json
import os

import numpy as np
import pyarrow as pa
from pyarrow import feather

dummy_count = json.loads(os.environ["PIPE_PARAMS"])["dummies"]
rng = np.random.default_rng(int(os.environ["PIPE_SEED"]))
traces = feather.read_table(os.environ["PIPE_IN_TRACES"] + "/traces.arrow", memory_map=True)
if any(traces["size"].to_pylist()):
    raise SystemExit("it works on cells of one size; load the traces without `sizes = true`")

defended = []
for row, trace_id in enumerate(traces["id"].to_pylist()):
    trace = {key: np.array(traces[key][row].values) for key in ("time_ns", "direction", "dummy")}
    dummies = {
        "time_ns": rng.integers(0, trace["time_ns"][-1] + 1, dummy_count),
        "direction": rng.choice([1, -1], dummy_count).astype(np.int8),
        "dummy": np.ones(dummy_count, bool),
    }
    merged = {key: np.append(trace[key], dummies[key]) for key in trace}
    # A stable sort keeps the order of real cells that have the same time.
    by_time = merged["time_ns"].argsort(kind="stable")
    defended.append({"id": trace_id} | {key: merged[key][by_time] for key in merged})

output = os.environ["PIPE_OUT"] + "/traces.arrow"
feather.write_feather(pa.Table.from_pylist(defended), output, chunksize=256)
