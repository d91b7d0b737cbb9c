"""Example obfuscators, whose decoys are drawn from what anyone has searched for before."""

import numpy as np
from pipe_privacy import Decoys, Fakes, Queries


def send_nearby(queries: Queries, rng: np.random.Generator, decoys: int) -> Decoys:
    """Sends decoys within ten minutes after each real query."""
    times = queries.times.repeat(decoys)
    delays = rng.integers(600_000, size=len(times)).astype("timedelta64[ms]")
    return Decoys(times + delays, rng.choice(queries.corpus, len(times)))


def join(queries: Queries, rng: np.random.Generator, decoys: int) -> Fakes:
    """Joins each real query with fake ones by OR."""
    return Fakes(rng.choice(queries.corpus, (len(queries), decoys)))
