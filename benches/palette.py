"""Runs Palette's original scripts on Wang14, and prints their times and results.

    palette.py TRACES CHECKOUT FIRST_SITE STEPS

CHECKOUT is one of kxdkxd/Palette. It is fitted on visits 0 to 79 of each site, with about STEPS
steps for each anonymity set, and then defends visits 0 to 4. Times leave out reading the files.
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
from simulators import load_functions

SITES = 100
TRAINING_VISITS = 80
DEFENDED_VISITS = 5
SET_SIZE = 30
EPOCHS = 100


def fit(traces: Path, scripts: Path, const: Any, first_site: int, steps: int) -> SimpleNamespace:
    """The scripts pass their results on in files, which this writes into the working directory."""
    utils = importlib.import_module("utils.my_utils")
    features = load_functions(
        scripts.parent / "FeatureExtraction/packets_per_slot.py", **vars(const)
    )
    cluster = load_functions(scripts / "cluster.py", np=np, const=const)
    refinement = importlib.import_module("refinement")
    vars(refinement).update(device="cpu")
    vars(utils).update(device="cpu")
    sites = np.arange(SITES).repeat(TRAINING_VISITS)
    cells = [
        np.loadtxt(traces / f"{site}-{row % TRAINING_VISITS}", ndmin=2).T
        for row, site in enumerate(sites)
    ]
    Path("cluster_result").mkdir()
    Path("json").mkdir()

    start = time.process_time()
    matrices = np.array([features["fun"](times - times[0], signs) for times, signs in cells])
    const.TRAIN_DATA_FILE = const.TEST_DATA_FILE = "train.npy"
    np.save("train.npy", np.array({"dataset": matrices, "label": sites}))
    with patch.object(np.random, "choice", return_value=[first_site]):
        sets, super_matrices = cluster["website_clustering"](
            np.arange(SITES), cluster["get_matrix"]("train.npy"), SET_SIZE
        )
    super_matrices = np.maximum(super_matrices, 1)
    sets_of_site = {site: [number] for number, members in enumerate(sets) for site in members}
    shares = utils.get_PMF("train.npy", sets_of_site, len(sets), const.TAM_LENGTH)
    Path("cluster_result/total_set.pkl").write_bytes(pickle.dumps(sets))
    np.save("cluster_result/super_matrices.npy", super_matrices)
    options = SimpleNamespace(
        seed=1,
        anonymity_dir="cluster_result/",
        anonymity_suffix="",
        lr=1e-4,
        num_epochs=EPOCHS,
        batch_size=-(-EPOCHS * SET_SIZE * TRAINING_VISITS // steps),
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


def defend(traces: Path, scripts: Path, const: Any, fitted: SimpleNamespace) -> dict[str, float]:
    texts = {
        f"{site}-{visit}": (traces / f"{site}-{visit}").read_text()
        for site in range(SITES)
        for visit in range(DEFENDED_VISITS)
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
    traces, scripts = Path(sys.argv[1]).resolve(), Path(sys.argv[2], "Simulation/palette").resolve()
    first_site, steps = int(sys.argv[3]), int(sys.argv[4])
    sys.path.insert(0, str(scripts))
    const: Any = importlib.import_module("const")
    const.MONITORED_SITE_NUM = SITES
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch), redirect_stdout(io.StringIO()):
        fitted = fit(traces, scripts, const, first_site, steps)
        defended = defend(traces, scripts, const, fitted)
    sets = {"sets": fitted.sets, "super_matrix_cells": fitted.cells}
    print(json.dumps({"fit_seconds": fitted.seconds} | defended | sets))


if __name__ == "__main__":
    main()
