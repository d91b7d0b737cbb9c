"""Counts the cells of each direction in equal slots of a trace's time."""

import json
import os

import numpy as np
import pyarrow as pa
from pyarrow import feather

slots = json.loads(os.environ["PIPE_PARAMS"])["slots"]
traces = feather.read_table(os.environ["PIPE_IN_TRACES"] + "/traces.arrow")

rows = []
for name, times, signs in zip(traces["id"], traces["time_ns"], traces["direction"], strict=True):
    counts, _, _ = np.histogram2d(times.values.to_numpy(), signs.values.to_numpy(), [slots, 2])
    rows.append({"id": name.as_py(), "values": counts.ravel()})

feather.write_feather(pa.Table.from_pylist(rows), os.environ["PIPE_OUT"] + "/features.arrow")
