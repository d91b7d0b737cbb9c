"""Checks the features of WFCAT, Laserbeak and ARES against NumPy, and prints the rows it checked.

    recent_features.py TRACES WFCAT LASERBEAK ARES

Each argument is the folder of a node's output. The features have the sizes that recent.rs sets.
"""

import itertools
import sys

import numpy as np
from pyarrow import feather


def wfcat(times, directions):
    slots = int(min(times[-1], 80) / 0.044) + 1
    slot_edges = [*np.linspace(0, slots * 0.044, slots), np.inf]
    gap_edges = [0, *np.logspace(-6, -1, 9)[1:], np.inf]
    points = np.stack([np.diff(times, prepend=0), directions < 0, times], 1)
    counts = np.histogramdd(points, [gap_edges, [0, 1, 2], slot_edges])[0].reshape(18, -1)
    return np.pad(counts, [(0, 0), (0, 300)])[:, :300]


def laserbeak(times, directions):
    def centred(series):
        return (series - series.mean()) / abs(series - series.mean()).max()

    times, gaps = times.round(2), np.zeros(len(times))
    for is_chosen in (directions > 0, directions < 0):
        gaps[is_chosen] = np.diff(times[is_chosen], prepend=0)
    with np.errstate(divide="ignore"):
        channels = [
            directions * times,
            centred(times),
            centred(directions.cumsum()),
            directions * (1 + np.diff(times, prepend=0)),
            directions * np.log(np.where(gaps > 0, 1 + 1 / gaps, 1e4)),
            np.where(times > 0, np.arange(1, len(times) + 1) / times, 1),
        ]
    return np.pad(channels, [(0, 0), (0, 500)])[:, :500]


def ares(times, directions):
    values, milliseconds = np.zeros((4, 2, 120)), (times - times[0]) * 1000
    slots = np.minimum((milliseconds + 1e-7) // 20, 119).astype(int)
    for slot, (side, sign) in itertools.product(set(slots), enumerate((1, -1))):
        runs = itertools.groupby(directions[slots == slot])
        bursts = [len(list(run)) for direction, run in runs if direction == sign]
        if bursts:
            span = np.ptp(milliseconds[(slots == slot) & (directions == sign)])
            values[:, side, slot] = sum(bursts), span, len(bursts), np.mean(bursts)
    return values


traces = feather.read_table(f"{sys.argv[1]}/traces.arrow").to_pylist()
for describe, folder in zip((wfcat, laserbeak, ares), sys.argv[2:], strict=True):
    rows = feather.read_table(f"{folder}/features.arrow")["values"].to_pylist()
    for trace, row in zip(traces, rows, strict=True):
        expected = describe(np.array(trace["time_ns"]) / 1e9, np.array(trace["direction"]))
        np.testing.assert_allclose(row, expected.ravel(), 1e-5, 1e-6, err_msg=describe.__name__)
print(len(traces))
