"""Running an experiment, and reading a run's results."""

from __future__ import annotations

import contextlib
import json
import os
import sys
import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .outputs import Traces, open_output
from .program import PipeError, as_toml, call

if TYPE_CHECKING:
    import pandas as pd

    PathLike = str | os.PathLike[str]

# The version of `run.json` that this package reads.
RECORD_VERSION = 1


class Run:
    """A run that has ended.

    Attributes:
        folder: The folder of its results, with `report.html` and every table and figure.
        record: The contents of its `run.json`.
    """

    def __init__(self, folder: PathLike) -> None:
        # `latest` is a link, which the next run points elsewhere.
        self.folder = Path(folder).resolve()
        self.record: dict[str, Any] = json.loads((self.folder / "run.json").read_bytes())
        if self.record["version"] > RECORD_VERSION:
            raise PipeError(f"{self.folder} was written by a newer pipe")

    @property
    def results(self) -> pd.DataFrame:
        """Every metric of every node: a column for each axis, then `stage`, `metric` and `value`.

        An axis whose labels are all numbers has numbers. A node that lacks an axis has NaN there.
        """
        import pandas as pd

        # A label such as `none` or `NA` is no missing value.
        path = self.folder / "results.csv"
        return pd.read_csv(
            path, keep_default_na=False, na_values=[""], float_precision="round_trip"
        )

    def load(self, stage: str, /, **axes: object) -> Any:
        """Returns the output of the node of `stage` that has these labels on its axes.

        That is `Traces`, `Features`, or a DataFrame of a split, predictions or queries. For metrics
        it is a dictionary of their values, and for anything else the output's folder.
        """
        node = self._find_node(stage, axes)
        if node["status"] not in ("ran", "cached"):
            raise PipeError(f"`{stage}` has no output there: {node['error'] or 'it was skipped'}")
        folder = node["path"] and Path(node["path"])
        if not folder or not folder.exists():
            raise PipeError(f"the cache has dropped that output; run(manifest, {stage!r}) makes it")
        output = open_output(folder)
        return node["results"] if output is folder and "results" in node else output

    def show(self) -> None:
        """Shows the headline table."""
        tables = [name for name in self.record["files"] if name.endswith(".md")]
        if not tables:
            return
        markdown = (self.folder / tables[0]).read_text("utf-8")
        if "ipykernel" in sys.modules:
            sys.modules["IPython.display"].display_markdown(markdown, raw=True)
        else:
            print(markdown)

    def __repr__(self) -> str:
        return f"<run {self.record['id']} of {self.record['name']}, in {self.folder}>"

    def _find_node(self, stage: str, axes: Mapping[str, object]) -> Any:
        nodes = [node for node in self.record["nodes"] if node["stage"] == stage]
        if not nodes:
            stages = dict.fromkeys(node["stage"] for node in self.record["nodes"])
            raise KeyError(f"the run has no stage {stage!r}; it has {', '.join(stages)}")
        fitting = [node for node in nodes if has_labels(node["axes"], axes)]
        if len(fitting) != 1:
            choices = "; ".join(str(node["axes"]) for node in (fitting or nodes)[:10])
            raise KeyError(f"{len(fitting)} nodes of {stage!r} fit {axes}; choose among {choices}")
        return fitting[0]


def has_labels(labels: Mapping[str, str], wanted: Mapping[str, object]) -> bool:
    def is_equal(label: str, value: object) -> bool:
        # A DataFrame has the label 100 as 100.0, if some node lacks the axis.
        with contextlib.suppress(TypeError, ValueError):
            if float(label) == float(value):  # type: ignore[arg-type]
                return True
        return label in (value, as_toml(value))

    return all(axis in labels and is_equal(labels[axis], value) for axis, value in wanted.items())


def listed(values: object) -> Iterable[object]:
    return values if isinstance(values, Iterable) and not isinstance(values, str) else [values]


def run(
    manifest: PathLike,
    *stages: str,
    set: Mapping[str, object] | None = None,
    sweep: Mapping[str, Iterable[object]] | None = None,
    only: Mapping[str, object] | None = None,
    jobs: int | None = None,
    out: PathLike | None = None,
    cache: PathLike | None = None,
    quiet: bool = False,
) -> Run:
    """Does `pipe run`, whose options these are, and shows its progress and its headline table.

    Python stages run in this interpreter, unless `PIPE_PYTHON` names another. After an interrupt,
    the same call goes on from where it stopped. A failure raises `PipeError`.
    """
    arguments = [f"--set={name}={as_toml(value)}" for name, value in (set or {}).items()]
    for option, values_by_name in {"sweep": sweep, "only": only}.items():
        for name, values in (values_by_name or {}).items():
            words = [word if isinstance(word, str) else as_toml(word) for word in listed(values)]
            arguments.append(f"--{option}={name}={','.join(words)}")
    for option, value in {"jobs": jobs, "out": out, "cache": cache}.items():
        if value is not None:
            arguments.append(f"--{option}={value}")

    ended, failure = call([*arguments, "--", os.fspath(manifest), *stages], quiet=quiet)
    if failure is not None:
        kept = f"; what has ended is in {ended['folder']}" if ended else ""
        raise PipeError(failure if quiet else f"the run failed, as shown above{kept}")
    finished = Run(ended["folder"])
    if not quiet:
        finished.show()
        print(*ended["remarks"], f"Report: {finished.folder / 'report.html'}", sep="\n")
    return finished


def open(folder: PathLike) -> Run:
    """Opens a past run, such as `results/openworld/latest`."""
    return Run(folder)


def load_traces(path: PathLike, **params: object) -> Traces:
    """Loads traces in any layout that pipe reads. `params` are those of `traffic.load`."""
    with tempfile.TemporaryDirectory() as folder:
        manifest = Path(folder, "load.toml")
        manifest.write_text('[stages.traces]\nkind = "traffic.load"\n')
        settings = {f"traces.{key}": value for key, value in ({"path": path} | params).items()}
        loaded = run(manifest, set=settings, out=f"{folder}/out", cache=folder, quiet=True)
        node = loaded.record["nodes"][0]
        for message in node["notes"] + node["warnings"]:
            print(f"{path}: {message}", file=sys.stderr)
        # The file stays mapped, and so readable, after its folder is removed.
        traces: Traces = loaded.load("traces")
        return traces
