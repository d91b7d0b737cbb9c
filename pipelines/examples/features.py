"""Counts the cells of each direction in equal slots of a trace's time."""

import json
import os

import numpy as np
import pyarrow as pa
from pyarrow import feather

slots = json.loads(os.environ["PIPE_PARAMS"])["slots"]
traces = feather.read_table(os.environ["PIPE_IN_TRACES"] + "/traces.arrow")

rows = []
for trace in traces.select(["id", "time_ns", "direction"]).to_pylist():
    counts, _, _ = np.histogram2d(trace["time_ns"], trace["direction"], [slots, 2])
    rows.append({"id": trace["id"], "values": counts.ravel()})

feather.write_feather(pa.Table.from_pylist(rows), os.environ["PIPE_OUT"] + "/features.arrow")
