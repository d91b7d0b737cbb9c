"""Makes the user's random draws depend only on the seed that pipe gives."""

import random
import sys

import numpy as np


def seed_global_generators(seed: int) -> None:
    """Seeds `random`, `np.random` and PyTorch, for code that draws from those.

    Otherwise its result would depend on which process had which sample before.
    """
    random.seed(seed)
    np.random.seed(seed % 2**32)
    if torch := sys.modules.get("torch"):
        torch.default_generator.manual_seed(seed % 2**63)


def generator(seed: int) -> np.random.Generator:
    """Returns the `rng` of one call, and seeds the global generators too."""
    seed_global_generators(seed)
    return np.random.default_rng(seed)
