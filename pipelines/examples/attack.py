"""Example features, and an example of a classifier in the style of scikit-learn."""

import numpy as np
from numpy.typing import NDArray
from pipe_privacy import Trace


def count_cells(trace: Trace, slots: int) -> NDArray[np.floating]:
    """Counts each direction's cells in equal slots of the trace's duration."""
    edges = np.linspace(0, trace.times[-1], slots + 1)
    counts = [np.histogram(trace.times[trace.directions == way], edges)[0] for way in (1, -1)]
    return np.asarray(np.log1p(counts))


class NearestNeighbour:
    """Predicts the class of the nearest training row."""

    def fit(self, rows: NDArray[np.float32], classes: NDArray[np.intp]) -> None:
        self.rows = rows
        self.classes = classes

    def predict(self, rows: NDArray[np.float32]) -> NDArray[np.intp]:
        nearest = [np.abs(self.rows - row).sum(axis=1).argmin() for row in rows]
        return self.classes[nearest]
