"""Lists a folder of traces in Wang's layout, so that the jobs take their sizes from the data."""

import os
from dataclasses import dataclass
from itertools import chain
from pathlib import Path


@dataclass
class Crawl:
    """The files of a crawl. Sites, visits and pages are each in the order of their numbers."""

    folder: Path
    visits_by_site: dict[int, list[Path]]
    unmonitored: list[Path]

    @property
    def sites(self) -> int:
        return len(self.visits_by_site)

    @property
    def per_site(self) -> int:
        """The number of visits that every site has at least."""
        return min(map(len, self.visits_by_site.values()))

    @property
    def files(self) -> list[Path]:
        return list(chain(*self.visits_by_site.values(), self.unmonitored))

    @property
    def traces(self) -> int:
        return len(self.files)


def list_crawl(folder: Path) -> Crawl:
    """Finds the files that are named `SITE-VISIT` or `PAGE`, where all three are numbers."""
    numbered = []
    for name in os.listdir(folder):
        parts = name.split("-")
        if len(parts) <= 2 and all(part.isdecimal() for part in parts):
            numbered.append(([int(part) for part in parts], name))

    crawl = Crawl(folder, visits_by_site={}, unmonitored=[])
    for numbers, name in sorted(numbered):
        if len(numbers) == 1:
            crawl.unmonitored.append(folder / name)
        else:
            crawl.visits_by_site.setdefault(numbers[0], []).append(folder / name)
    return crawl
