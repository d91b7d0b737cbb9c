"""What an obfuscator is given, and what it returns."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .._stage.failure import UsageError


class Queries:
    """One user's queries while an obfuscator is installed, in order of time.

    Attributes:
        times: When each query is sent, as `datetime64[ms]`.
        texts: Each query, as an array of strings.
        start: When the obfuscator is installed.
        end: When the log ends.
        history: The user's queries before `start`, as strings.
    """

    def __init__(
        self,
        times: ArrayLike,
        texts: Iterable[str],
        *,
        start: Any = None,
        end: Any = None,
        history: Iterable[str] = (),
        corpus: Iterable[str] | Callable[[], NDArray[np.object_]] = (),
    ) -> None:
        """Makes queries to try an obfuscator on. `start` and `end` default to those of `times`."""
        self.times = _times(times)
        self.texts = _strings(texts)
        self.start = np.datetime64(self.times[0] if start is None else start, "ms")
        self.end = np.datetime64(self.times[-1] if end is None else end, "ms")
        self.history = _strings(history)
        self._corpus = corpus if callable(corpus) else _strings(corpus)

    @property
    def corpus(self) -> NDArray[np.object_]:
        """What all the log's users searched for before the obfuscator was installed."""
        return self._corpus() if callable(self._corpus) else self._corpus

    def __len__(self) -> int:
        return len(self.texts)

    def __repr__(self) -> str:
        return f"<{len(self)} queries from {self.start} to {self.end}>"


class Decoys:
    """Queries that an obfuscator sends on their own, each at its time, as TrackMeNot does."""

    def __init__(self, times: ArrayLike, texts: Iterable[str]) -> None:
        self.times = _times(times)
        self.texts = _strings(texts)
        if len(self.times) != len(self.texts):
            raise UsageError(f"`Decoys` has {len(self.times)} times and {len(self.texts)} texts")


class Fakes:
    """For each real query in turn, the fakes that are joined with it by OR, as in GooPIR.

    Every query needs the same number of them.
    """

    def __init__(self, texts: Iterable[Sequence[str]]) -> None:
        self.texts = [_strings(fakes) for fakes in texts]


def _times(times: ArrayLike) -> NDArray[np.datetime64]:
    given = np.asarray(times)
    # A plain number would be taken for milliseconds, whatever it counts.
    if given.size and given.dtype.kind in "iufm":
        raise UsageError("times must be dates, such as `queries.times + np.timedelta64(5, 's')`")
    dates = given.astype("datetime64[ms]")
    if dates.ndim != 1 or np.isnat(dates).any():
        raise UsageError("times must be a list of dates, of which none is missing")
    return dates


def _strings(texts: Iterable[str]) -> NDArray[np.object_]:
    if isinstance(texts, str):
        raise UsageError("texts must be a list of strings, and not one string")
    strings = list(texts)
    if not all(isinstance(text, str) for text in strings):
        raise UsageError("each text must be a string")
    return np.array(strings, np.object_)
