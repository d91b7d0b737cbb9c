"""The input of WFlib's ARES, computed by WFlib's own function, for wflib.toml."""

import functools
import runpy
from typing import Any

from pipe_privacy import Trace

SLOTS = 8000
SLOT_MS = 20
MAX_CELLS = 10_000


@functools.cache
def data_processor(wflib: str) -> dict[str, Any]:
    return runpy.run_path(f"{wflib}/WFlib/tools/data_processor.py")


def mtaf(trace: Trace, wflib: str) -> Any:
    """Returns 8 channels by 8,000 slots."""
    # WFlib signs each time by its direction, so none may be 0.
    signed_ms = (trace.times * 1000 + 1e-3) * trace.directions
    _, features = data_processor(wflib)["process_MTAF"](0, signed_ms[:MAX_CELLS], SLOT_MS, SLOTS)
    return features
