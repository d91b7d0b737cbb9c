"""Prints the seconds that NumPy takes to read a whole folder of traces.

python -m peers.loading TRACES
"""

import sys
import time
from pathlib import Path

from crawl import list_crawl

from peers.traces import read_trace


def main() -> None:
    start = time.perf_counter()
    crawl = list_crawl(Path(sys.argv[1]))
    traces = []
    for files in [*crawl.visits_by_site.values(), crawl.unmonitored]:
        traces += [read_trace(file) for file in files]
    print(time.perf_counter() - start)


if __name__ == "__main__":
    main()
