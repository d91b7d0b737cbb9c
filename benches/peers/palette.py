"""Runs Palette's original scripts, and prints their times and results.

    python -m peers.palette TRACES VISITS CHECKOUT FIRST_SITE STEPS

CHECKOUT is one of kxdkxd/Palette. It is fitted on the training rows of palette.toml, with about
STEPS steps for each anonymity set, and then defends the first VISITS visits to each site. Sites are
numbered from 0 in their order. Times leave out reading the files.
"""

import importlib
import io
import json
import os
import pickle
import random
import sys
import tempfile
import time
from contextlib import chdir, redirect_stdout
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

import numpy as np
import pandas as pd
import torch
from crawl import list_crawl

from peers.simulators import load_functions

TEST_FRACTION = 0.112
SET_SIZE = 30
EPOCHS = 100


def fit(
    files_by_site: list[list[Path]], scripts: Path, const: Any, first_site: int, steps: int
) -> SimpleNamespace:
    """The scripts pass their results on in files, which this writes into the working directory."""
    utils = importlib.import_module("utils.my_utils")
    features = load_functions(
        scripts.parent / "FeatureExtraction/packets_per_slot.py", **vars(const)
    )
    cluster = load_functions(scripts / "cluster.py", np=np, const=const)
    refinement = importlib.import_module("refinement")
    vars(refinement).update(device="cpu")
    vars(utils).update(device="cpu")
    sites = np.array([site for site, files in enumerate(files_by_site) for _ in files])
    cells = [np.loadtxt(file, ndmin=2).T for files in files_by_site for file in files]
    Path("cluster_result").mkdir()
    Path("json").mkdir()

    start = time.process_time()
    matrices = np.array([features["fun"](times - times[0], signs) for times, signs in cells])
    const.TRAIN_DATA_FILE = const.TEST_DATA_FILE = "train.npy"
    np.save("train.npy", np.array({"dataset": matrices, "label": sites}))
    with patch.object(np.random, "choice", return_value=[first_site]):
        sets, super_matrices = cluster["website_clustering"](
            np.arange(len(files_by_site)), cluster["get_matrix"]("train.npy"), SET_SIZE
        )
    super_matrices = np.maximum(super_matrices, 1)
    sets_of_site = {site: [number] for number, members in enumerate(sets) for site in members}
    shares = utils.get_PMF("train.npy", sets_of_site, len(sets), const.TAM_LENGTH)
    Path("cluster_result/total_set.pkl").write_bytes(pickle.dumps(sets))
    np.save("cluster_result/super_matrices.npy", super_matrices)
    rows_per_set = SET_SIZE * len(sites) // len(files_by_site)
    options = SimpleNamespace(
        seed=1,
        anonymity_dir="cluster_result/",
        anonymity_suffix="",
        lr=1e-4,
        num_epochs=EPOCHS,
        batch_size=-(-EPOCHS * rows_per_set // steps),
    )
    refinement.refine("", options)
    return SimpleNamespace(
        seconds=time.process_time() - start,
        sets=[[int(site) for site in members] for members in sets],
        cells=super_matrices.sum((1, 2)).tolist(),
        sets_of_site=sets_of_site,
        shares=shares,
        shrunk=np.load("cluster_result/shrunk_super_matrices.npy")[:, 0, 0],
    )


def defend(
    files_by_site: list[list[Path]], scripts: Path, const: Any, fitted: SimpleNamespace
) -> dict[str, float]:
    texts = {
        f"{site}-{visit}": file.read_text()
        for site, files in enumerate(files_by_site)
        for visit, file in enumerate(files)
    }
    simulator = load_functions(
        scripts / "regularization.py",
        np=np,
        pd=pd,
        random=random,
        os=os,
        const=const,
        eps=1e-6,
        U_upload=45,
        U_download=45,
        B=20,
        open=lambda name, _mode: io.StringIO(texts[name]),
    )
    results = []
    start = time.process_time()
    for name in texts:
        (number,) = fitted.sets_of_site[int(name.partition("-")[0])]
        slots = [
            simulator["sample"](side[number], 0.16, const.TAM_LENGTH) for side in fitted.shares
        ]
        results.append(
            simulator["generate_defense"]((fitted.shrunk[number], "", name, *slots, False))
        )
    seconds = time.process_time() - start
    cells_after, cells_before, seconds_after, seconds_before = np.sum(results, axis=0)
    return {
        "seconds": seconds,
        "packets": cells_before,
        "data_overhead": cells_after / cells_before - 1,
        "time_overhead": seconds_after / seconds_before - 1,
    }


def main() -> None:
    crawl, per_site = list_crawl(Path(sys.argv[1]).resolve()), int(sys.argv[2])
    scripts = Path(sys.argv[3], "Simulation/palette").resolve()
    first_site, steps = int(sys.argv[4]), int(sys.argv[5])
    to_fit, to_defend = [], []
    for visits in crawl.visits_by_site.values():
        to_fit.append(visits[: len(visits) - int(TEST_FRACTION * len(visits))])
        to_defend.append(visits[:per_site])
    sys.path.insert(0, str(scripts))
    const: Any = importlib.import_module("const")
    const.MONITORED_SITE_NUM = crawl.sites
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch), redirect_stdout(io.StringIO()):
        fitted = fit(to_fit, scripts, const, first_site, steps)
        defended = defend(to_defend, scripts, const, fitted)
    sets = {"sets": fitted.sets, "super_matrix_cells": fitted.cells}
    print(json.dumps({"fit_seconds": fitted.seconds} | defended | sets))


if __name__ == "__main__":
    main()
