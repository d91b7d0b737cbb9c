"""Follows each query with decoys, drawn from what anyone searched for before the start."""

import json
import os

import numpy as np
import pyarrow as pa
from pyarrow import feather

params = json.loads(os.environ["PIPE_PARAMS"])
rng = np.random.default_rng(int(os.environ["PIPE_SEED"]))
log = feather.read_table(os.environ["PIPE_IN_QUERIES"] + "/queries.arrow")

is_later = log["time"].to_numpy() >= np.datetime64(params["start"])
history = log["text"].filter(~is_later)
rows = np.flatnonzero(is_later).repeat(params["decoys"])
# The attacker runs the tool too, to learn what its decoys are like. Those rows have no user.
users = log["user"].take(rows).to_pylist() + [None] * 1000
times = log["time"].take(np.resize(rows, len(users)))
texts = history.take(rng.integers(len(history), size=len(users)))

header = {"pipe": json.dumps({"obfuscated_from": params["start"]})}
decoys = pa.table({"user": users, "time": times, "text": texts}, metadata=header)
feather.write_feather(decoys, os.environ["PIPE_OUT"] + "/queries.arrow")
