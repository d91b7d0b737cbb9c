"""Features that count the cells of each direction in equal slots of a trace's time."""

import json
import os

import numpy as np
import pyarrow as pa
from pyarrow import feather

slots = json.loads(os.environ["PIPE_PARAMS"])["slots"]
traces = feather.read_table(os.environ["PIPE_IN_TRACES"] + "/traces.arrow")

features = []
for row, trace_id in enumerate(traces["id"].to_pylist()):
    times = traces["time_ns"][row].values.to_numpy()
    directions = traces["direction"][row].values.to_numpy()
    counts, _, _ = np.histogram2d(times, directions, bins=[slots, 2])
    features.append({"id": trace_id, "values": counts.ravel()})

feather.write_feather(pa.Table.from_pylist(features), os.environ["PIPE_OUT"] + "/features.arrow")
