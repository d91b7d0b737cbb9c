"""Opens a node's output, whose formats `docs/reference/formats.md` describes."""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, overload

import numpy as np

from .._traces.trace import Trace

if TYPE_CHECKING:
    import pandas as pd

NANOSECONDS_PER_SECOND = 1e9


def read_table(path: Path) -> Any:
    """Maps an Arrow file, so that only the rows that are used take memory."""
    from pyarrow import feather

    return feather.read_table(path, memory_map=True)


def header_of(table: Any) -> Any:
    return json.loads(table.schema.metadata[b"pipe"])


class Traces(Sequence[Trace]):
    """A set of traces, each of which is read when it is asked for.

    Attributes:
        ids: Each trace's id.
        classes: Each trace's site, or `None` for an unmonitored page. Where traces have sets of
            labels, each is a list of those.
    """

    def __init__(self, table: Any) -> None:
        self._table = table
        self.ids: list[str] = table["id"].to_pylist()
        self.classes = classes_in(table)

    def __len__(self) -> int:
        return len(self.ids)

    @overload
    def __getitem__(self, row: int) -> Trace: ...
    @overload
    def __getitem__(self, row: slice) -> list[Trace]: ...
    def __getitem__(self, row: int | slice) -> Trace | list[Trace]:
        if isinstance(row, slice):
            return [self[index] for index in range(len(self))[row]]
        columns = ("time_ns", "direction", "dummy", "size")
        times, directions, dummy, sizes = (
            self._table[name][row].values.to_numpy(zero_copy_only=False) for name in columns
        )
        seconds = times / NANOSECONDS_PER_SECOND if len(times) else None
        return Trace._of_sorted(seconds, directions, dummy, sizes if len(sizes) else None)

    def __repr__(self) -> str:
        return f"<{len(self)} traces>"


@dataclass(repr=False)
class Features:
    """The features of each sample.

    Attributes:
        values: An array of `[sample, column]` or `[sample, channel, position]`. Words are one of
            SciPy's sparse matrices.
        names: The names of the columns or of the channels.
        ids: Each sample's id.
        classes: Each sample's class, as in `Traces`.
    """

    values: Any
    names: list[str]
    ids: list[str]
    classes: list[Any]

    def __repr__(self) -> str:
        return f"<features of the shape {self.values.shape}>"


def classes_in(table: Any) -> list[Any]:
    return list(table["labels" if "labels" in table.column_names else "class"].to_pylist())


def open_traces(folder: Path) -> Traces:
    return Traces(read_table(folder / "traces.arrow"))


def open_features(folder: Path) -> Features:
    table = read_table(folder / "features.arrow")
    header, rows = header_of(table), table["values"].to_numpy()
    names = header.get("columns") or header.get("channels") or ["sequence"]
    values: Any
    if header["shape"] == "words":
        from scipy.sparse import csr_matrix

        row_starts = np.cumsum([0, *map(len, rows)])
        entries = np.concatenate(rows), np.concatenate(table["columns"].to_numpy()), row_starts
        values = csr_matrix(entries, (len(rows), len(names)))
    else:
        length = header.get("length")
        values = np.zeros((len(rows), len(names), length or 1), np.float32)
        for padded, row in zip(values, rows, strict=True):
            channels = row.reshape(len(names), -1)
            padded[:, : channels.shape[1]] = channels
        if not length:
            values = values[:, :, 0]
    return Features(values, names, table["id"].to_pylist(), classes_in(table))


def open_split(folder: Path) -> pd.DataFrame:
    """Returns a row for each sample of each problem, with the `part` that it is in."""
    import pandas as pd

    samples = read_table(folder / "samples.arrow").to_pandas()
    parts = []
    for number, problem in enumerate(read_table(folder / "problems.arrow").to_pylist()):
        for part in ("train", "validation", "test"):
            parts.append(samples.iloc[problem[part]].assign(problem=number, part=part))
    return pd.concat(parts, ignore_index=True)


def open_predictions(folder: Path) -> pd.DataFrame:
    """Returns the stored columns and `predicted`. `attrs["classes"]` has the classes, to which
    `ranking` and the positions in `probabilities` refer."""
    table = read_table(folder / "predictions.arrow")
    classes, frame = header_of(table)["classes"], table.to_pandas()
    decisions = [classes[ranking[0]] if len(ranking) else None for ranking in frame["ranking"]]
    frame.insert(2, "predicted", decisions)
    frame.attrs["classes"] = classes
    return frame


def open_queries(folder: Path) -> pd.DataFrame:
    """Returns the stored columns, with each `user` by pseudonym."""
    table = read_table(folder / "queries.arrow")
    names = np.array([user["name"] for user in header_of(table)["users"]], np.object_)
    return table.to_pandas().assign(user=names[table["user"].to_numpy()])


# A model's folder has its split too, so predictions come first.
OPENERS: dict[str, Callable[[Path], Any]] = {
    "predictions.arrow": open_predictions,
    "traces.arrow": open_traces,
    "features.arrow": open_features,
    "queries.arrow": open_queries,
    "problems.arrow": open_split,
}


def open_output(folder: Path) -> Any:
    """Opens any output. That of a `command` with plain files, or of a report, is its folder."""
    for file, opener in OPENERS.items():
        if (folder / file).exists():
            return opener(folder)
    return folder
