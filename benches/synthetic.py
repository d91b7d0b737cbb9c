"""Writes the data of synthetic.toml: traces in the layout of Wang14, or a log in that of AOL.

    synthetic.py PIPE traces|log PATH

run.py starts this as a process of its own. If run.py held the data itself, that memory would count
towards the peak of every process that it measures.
"""

import sys
import tempfile
from pathlib import Path

from measure import HERE, time_process
from pyarrow import ipc

MANIFEST = HERE / "synthetic.toml"


def write_log(output: Path, file: Path) -> None:
    """Converts the output of a stage that makes queries, which `pipe export` does not write."""
    queries = ipc.open_file(output / "queries.arrow").read_all()
    with file.open("w", encoding="utf-8") as log:
        log.write("AnonID\tQuery\tQueryTime\n")
        for query in queries.select(["user", "text", "time"]).to_pylist():
            log.write(f"{query['user']}\t{query['text']}\t{query['time']:%Y-%m-%d %H:%M:%S}\n")


def main() -> None:
    program, stage, path = sys.argv[1:]
    with tempfile.TemporaryDirectory() as scratch:
        cache = f"--cache={scratch}/cache"
        if stage == "traces":
            time_process([program, "export", MANIFEST, stage, path, cache], prints_json=False)
        else:
            run = time_process(
                [program, "run", MANIFEST, stage, cache, f"--out={scratch}/out", "--json"]
            )
            write_log(Path(run.node(stage)["path"]), Path(path))


if __name__ == "__main__":
    main()
