"""Your defense, for my-defense.toml."""

import numpy as np
from pipe_privacy import Trace


def defend(trace: Trace, rng: np.random.Generator, bursts: int, burst_cells: int) -> Trace:
    """Adds up to `bursts` fake downloads, each of up to `burst_cells` cells, at random times."""
    count = rng.integers(1, bursts + 1)
    sizes = rng.integers(1, burst_cells + 1, count)
    starts = rng.uniform(0, trace.times[-1], count)
    times = starts.repeat(sizes) + rng.exponential(0.1, sizes.sum())
    directions = rng.choice([1, -1], sizes.sum(), p=[0.2, 0.8])
    return trace.with_dummies(times, directions)
