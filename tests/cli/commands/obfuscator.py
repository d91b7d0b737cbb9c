"""An obfuscator that sends decoys with each query from the start on.

A decoy is drawn from what any user searched for before the start.
"""

import json
import os

import numpy as np
import pyarrow as pa
from pyarrow import feather

# The attacker runs the obfuscator too, to learn what its decoys are like.
ATTACKER_DECOYS = 1000

params = json.loads(os.environ["PIPE_PARAMS"])
rng = np.random.default_rng(int(os.environ["PIPE_SEED"]))
log = feather.read_table(os.environ["PIPE_IN_QUERIES"] + "/queries.arrow")

is_after_start = log["time"].to_numpy() >= np.datetime64(params["start"])
history = log["text"].filter(~is_after_start)
# Each decoy takes its user and time from a real query. The attacker's decoys have no user.
real_rows = np.flatnonzero(is_after_start).repeat(params["decoys"])
users = log["user"].take(real_rows).to_pylist() + [None] * ATTACKER_DECOYS
times = log["time"].take(np.resize(real_rows, len(users)))
texts = history.take(rng.integers(len(history), size=len(users)))

header = {"pipe": json.dumps({"obfuscated_from": params["start"]})}
decoys = pa.table({"user": users, "time": times, "text": texts}, metadata=header)
feather.write_feather(decoys, os.environ["PIPE_OUT"] + "/queries.arrow")
