"""An example defense."""

import numpy as np
from pipe_privacy import Trace


def defend(trace: Trace, rng: np.random.Generator, dummies: int = 100) -> Trace:
    """Adds dummy cells at random times, in random directions."""
    times = rng.uniform(0, trace.times[-1], dummies)
    return trace.with_dummies(times, rng.choice([1, -1], dummies))
