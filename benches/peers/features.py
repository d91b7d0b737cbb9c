"""The attacks' features in NumPy. Each function takes the times and directions of one trace."""

import numpy as np

from peers.traces import Array

MAX_CELLS = 5000
TAM_SLOTS = 1800
TAM_SECONDS = 80
CUMUL_POINTS = 100

QUARTILES = np.array([0.25, 0.5, 0.75, 1])
KFP_GROUP_CELLS = 20
KFP_END_CELLS = 30
KFP_RAW_VALUES = 32


def directional_times(seconds: Array, directions: Array) -> Array:
    """Returns Tik-Tok's input: the times with the signs of their cells, padded with zeros."""
    signed = seconds[:MAX_CELLS] * directions[:MAX_CELLS]
    return np.pad(signed, (0, MAX_CELLS - len(signed))).astype(np.float32)


def tam(seconds: Array, directions: Array) -> Array:
    """Returns RF's input: the outgoing cells in each slot of time, and then the incoming ones."""
    seconds, directions = np.minimum(seconds[:MAX_CELLS], TAM_SECONDS), directions[:MAX_CELLS]
    slots = (seconds * ((TAM_SLOTS - 1) / TAM_SECONDS)).astype(int)
    columns = slots + TAM_SLOTS * (directions < 0)
    return np.bincount(columns, minlength=2 * TAM_SLOTS).astype(np.float32)


def cumul(_seconds: Array, directions: Array) -> Array:
    """Returns CUMUL's totals, and points on the curve of incoming minus outgoing cells so far."""
    cells = len(directions)
    positions = np.arange(1, CUMUL_POINTS + 1) * (cells / CUMUL_POINTS)
    # A position lies within one cell, so the rest of that cell is taken off the running sum.
    within = np.minimum(positions.astype(int), cells - 1)
    points = (within + 1 - positions) * directions[within] - directions.cumsum()[within]
    outgoing = np.count_nonzero(directions > 0)
    # The totals come once as counts and once as sizes, which for cells are the same.
    return np.concatenate([[outgoing, cells - outgoing] * 2, points], dtype=np.float32)


def quantiles(values: Array, fractions: Array) -> Array:
    """Gives what `np.quantile` gives, which is slower on short arrays, or zeros for no values."""
    if len(values) == 0:
        return np.zeros_like(fractions)
    return np.interp(fractions * (len(values) - 1), np.arange(len(values)), np.sort(values))


def mean_and_std(values: Array) -> tuple[float, float]:
    return (values.mean(), values.std()) if len(values) else (0, 0)


def chunk_sums(series: Array, chunks: int) -> Array:
    """Cuts `series` into equal chunks as k-FP's code does, and returns `chunks + 1` sums.

    That code finds the borders by adding up a fractional width. Rounding may leave the last value
    to one more chunk, which is otherwise empty.
    """
    ends = np.full(chunks + 1, len(series) / chunks).cumsum().astype(int)
    totals = np.concatenate([[0], series.cumsum()])
    return np.diff(totals[np.minimum(ends, len(series))], prepend=0)


def kfp(seconds: Array, directions: Array) -> Array:
    """Returns k-FP's 175 features, in the order of its authors' code."""
    is_outgoing = directions > 0
    incoming, outgoing = np.flatnonzero(~is_outgoing), np.flatnonzero(is_outgoing)
    cells = len(directions)

    gap_statistics, time_quartiles = np.empty((4, 3)), np.empty((3, 4))
    for flow, times in enumerate([seconds[incoming], seconds[outgoing], seconds]):
        gaps = np.diff(times)
        _, _, upper_quartile, longest = quantiles(gaps, QUARTILES)
        gap_statistics[:, flow] = longest, *mean_and_std(gaps), upper_quartile
        time_quartiles[flow] = quantiles(times, QUARTILES)

    counts = [len(incoming), len(outgoing), cells]
    for end in (is_outgoing[:KFP_END_CELLS], is_outgoing[-KFP_END_CELLS:]):
        counts += [int(np.count_nonzero(~end)), int(np.count_nonzero(end))]

    # The concentration is the number of outgoing cells in each group of successive cells.
    groups = -(-cells // KFP_GROUP_CELLS)
    concentration = np.bincount(outgoing // KFP_GROUP_CELLS, minlength=groups)
    per_second = np.bincount((np.ceil(seconds) - 1).clip(0).astype(int))
    outgoing_mean, outgoing_std = mean_and_std(outgoing)
    incoming_mean, incoming_std = mean_and_std(incoming)
    summaries = [
        concentration.std(), concentration.mean(), per_second.mean(), per_second.std(),
        outgoing_mean, incoming_mean, outgoing_std, incoming_std,
        np.median(concentration), np.median(per_second),
        per_second.min(), per_second.max(), concentration.max(),
        len(incoming) / cells, len(outgoing) / cells,
    ]  # fmt: skip

    features = [gap_statistics.ravel(), time_quartiles.ravel(), counts, summaries]
    features += [chunk_sums(concentration, 70), chunk_sums(per_second, 20)]
    # The next five are sums of earlier features: both sets of chunks, gaps, times and counts.
    features.append([len(outgoing), cells, gap_statistics.sum(), time_quartiles.sum(), 2 * cells])
    raw = np.concatenate([concentration, per_second])[:KFP_RAW_VALUES]
    return np.concatenate([*features, raw, np.zeros(KFP_RAW_VALUES - len(raw))])
