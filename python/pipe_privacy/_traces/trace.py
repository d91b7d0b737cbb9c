"""One page load, as NumPy arrays."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .._stage.failure import UsageError


class Trace:
    """The cells of one page load, in order of time.

    Attributes:
        times: Each cell's time in seconds.
        directions: 1 for each outgoing cell, and -1 for each incoming one.
        dummy: Whether a defense added each cell. In `features.python` it is all false, since an
            attacker cannot tell.
        sizes: Each packet's bytes, or `None` unless the traces were loaded with their sizes.
    """

    __slots__ = ("_times", "directions", "dummy", "sizes")

    _times: NDArray[np.float64] | None
    directions: NDArray[np.int64]
    dummy: NDArray[np.bool_]
    sizes: NDArray[np.int64] | None

    def __init__(
        self,
        times: ArrayLike | None,
        directions: ArrayLike,
        dummy: ArrayLike = False,
        sizes: ArrayLike | None = None,
    ) -> None:
        """Sorts the cells by time. Cells of equal time keep their order.

        `times` is `None` for data that has only directions. A single value of `directions`, `dummy`
        or `sizes` holds for every cell.
        """
        self._times = None if times is None else np.array(times, np.float64, ndmin=1)
        count = np.size(directions) if self._times is None else len(self._times)
        self.directions = _column("directions", _signs(directions), count, np.int64)
        self.dummy = _column("dummy", dummy, count, np.bool_)
        self.sizes = None if sizes is None else _column("sizes", sizes, count, np.int64)
        self._sort()

    @classmethod
    def _of_sorted(
        cls,
        times: NDArray[np.float64] | None,
        directions: NDArray[Any],
        dummy: NDArray[np.bool_],
        sizes: NDArray[Any] | None,
    ) -> "Trace":
        """Makes a trace of arrays that are known to be in order, without checking them."""
        trace = cls.__new__(cls)
        # Narrow integers would overflow silently in the user's arithmetic.
        trace._times, trace.directions, trace.dummy = times, directions.astype(np.int64), dummy
        trace.sizes = None if sizes is None else sizes.astype(np.int64)
        return trace

    @property
    def has_times(self) -> bool:
        """Whether the data has times, and not only directions."""
        return self._times is not None

    @property
    def times(self) -> NDArray[np.float64]:
        """Each cell's time in seconds."""
        if self._times is None:
            raise UsageError("it needs times, and the data has only directions")
        return self._times

    @times.setter
    def times(self, times: ArrayLike) -> None:
        self._times = np.asarray(times, np.float64)

    def with_dummies(
        self, times: ArrayLike, directions: ArrayLike, sizes: ArrayLike | None = None
    ) -> "Trace":
        """Returns this trace with padding at these times. A dummy follows any cell of equal time.

        A trace that has sizes needs those of the dummies too.
        """
        if (sizes is None) != (self.sizes is None):
            raise UsageError("dummies need `sizes` if the trace has sizes, and only then")
        added_times = np.array(times, np.float64, ndmin=1)
        count = len(added_times)
        added_directions = _column("directions", _signs(directions), count, np.int64)
        trace = Trace.__new__(Trace)
        trace._times = np.concatenate([self.times, added_times])
        trace.directions = np.concatenate([self.directions, added_directions])
        trace.dummy = np.concatenate([self.dummy, np.ones(count, np.bool_)])
        trace.sizes = None
        if self.sizes is not None and sizes is not None:
            trace.sizes = np.concatenate([self.sizes, _column("sizes", sizes, count, np.int64)])
        trace._sort()
        return trace

    def __len__(self) -> int:
        return len(self.directions)

    def __repr__(self) -> str:
        outgoing, dummies = np.sum(self.directions > 0), np.sum(self.dummy)
        duration = f", {self.times[-1]:.3f} s" if self.has_times and len(self) else ""
        return f"<Trace of {len(self)} cells: {outgoing} outgoing, {dummies} dummies{duration}>"

    def _sort(self) -> None:
        if self._times is None:
            return
        if self._times.ndim != 1:
            raise UsageError("`times` must have one dimension")
        if not (self._times[1:] < self._times[:-1]).any():
            return
        order = self._times.argsort(kind="stable")
        self._times = self._times[order]
        self.directions = self.directions[order]
        self.dummy = self.dummy[order]
        if self.sizes is not None:
            self.sizes = self.sizes[order]


def _signs(directions: ArrayLike) -> NDArray[Any]:
    signs = np.asarray(directions)
    if (np.abs(signs) != 1).any():
        raise UsageError("each of `directions` must be 1 (outgoing) or -1 (incoming)")
    return signs


def _column(name: str, values: ArrayLike, count: int, dtype: type) -> NDArray[Any]:
    """Copies one value for each of `count` cells, or repeats a single value."""
    column: NDArray[Any] = np.array(values, dtype)
    if column.ndim == 0:
        return np.full(count, column)
    if column.shape != (count,):
        raise UsageError(f"there are {count} cells, and `{name}` has the shape {column.shape}")
    return column
