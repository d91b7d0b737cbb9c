"""Asks WEKA 3.6 about one user's month under TrackMeNot, and compares `pipe`'s answers and times.

    weka.py RUN_JSON WEKA_JAR [LEARNER...]

RUN_JSON is of a run of weka.toml. Prints a table, and needs pyarrow.
"""

import json
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from pyarrow import ipc

CLASSES = ["real", "decoy"]
LEARNERS = {
    "zero-r": "rules.ZeroR",
    "naive-bayes": "bayes.NaiveBayes",
    "adtree": "trees.ADTree",
    "logistic": "functions.Logistic",
    "random-tree": "trees.RandomTree",
    "random-forest": "trees.RandomForest -- -I 10",  # the default of 2010
}


def read(node: Any, name: str) -> Any:
    return ipc.open_file(Path(node["path"], f"{name}.arrow")).read_all()


def write_arff(path: Path, queries: Any) -> None:
    lines = [
        "@relation queries",
        "@attribute text string",
        "@attribute @class {real,decoy}",
        "@data",
    ]
    for text, label in zip(queries["text"].to_pylist(), queries["class"].to_pylist(), strict=True):
        quoted = re.sub(r"(['\\])", r"\\\1", text)
        lines.append(f"'{quoted}',{label}")
    path.write_text("\n".join(lines))


def ask_weka(jar: str, folder: Path, learner: str) -> tuple[list[str], float]:
    """Its answers for the test rows, and how long it took from the text."""
    command = [
        "java",
        "-Xmx16g",
        "-Xss512m",
        "-cp",
        jar,
        "weka.classifiers.meta.FilteredClassifier",
    ]
    command += ["-t", str(folder / "train.arff"), "-T", str(folder / "test.arff"), "-p", "0"]
    command += ["-F", "weka.filters.unsupervised.attribute.StringToWordVector"]
    start = time.perf_counter()
    printed = subprocess.check_output(
        [*command, "-W", *f"weka.classifiers.{LEARNERS[learner]}".split()], text=True
    )
    return re.findall(
        r"^ *\d+ +\d:\w+ +\d:(\w+)", printed, re.MULTILINE
    ), time.perf_counter() - start


def main() -> None:
    record, jar, *learners = sys.argv[1:]
    nodes = {
        node["axes"].get("learner", node["stage"]): node
        for node in json.loads(Path(record).read_text())["nodes"]
        if node["stage"] != "score"
    }
    queries, (problem,) = (
        read(nodes["trackmenot"], "queries"),
        read(nodes["split"], "problems").to_pylist(),
    )
    truth = queries.take(problem["test"])["class"].to_pylist()

    def rates(answers: list[str]) -> str:
        found = [label for label, answer in zip(truth, answers, strict=True) if answer == "real"]
        return ", ".join(f"{found.count(label)}/{truth.count(label)}" for label in CLASSES)

    print("| Learner | Same answers | pipe's TP, FP | WEKA's | pipe, s | WEKA, s | Ratio |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as folder:
        for part in ("train", "test"):
            write_arff(Path(folder, f"{part}.arff"), queries.take(problem[part]))
        for learner in learners or LEARNERS:
            ours = [
                CLASSES[ranking[0]]
                for ranking in read(nodes[learner], "predictions")["ranking"].to_pylist()
            ]
            theirs, seconds = ask_weka(jar, Path(folder), learner)
            same = sum(a == b for a, b in zip(ours, theirs, strict=True)) / len(truth)
            own = nodes["words"]["seconds"] + nodes[learner]["seconds"]
            times = f"{own:.3f} | {seconds:.1f} | {seconds / own:.0f}"
            print(
                f"| {learner} | {same:.2%} | {rates(ours)} | {rates(theirs)} | {times} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
