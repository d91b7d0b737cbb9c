"""Times a defense's original simulator on visits 0 to 4 of each Wang14 site, less its reading.

    simulators.py TRACES CHECKOUTS DEFENSE

CHECKOUTS holds those of websitefingerprinting/WebsiteFingerprinting, wtfpad/wtfpad,
jkhollandjr/RegulaTor and davidboxboro/DynaFlow.
"""

import ast
import configparser
import copy
import importlib
import io
import logging
import re
import sys
import time
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np


def functions(script: Path, **settings: object) -> dict[str, Any]:
    """A script's functions, without its command line and its plotting."""
    # DynaFlow's prints as Python 2 did.
    body = ast.parse(re.sub(r"(?m)^(\s+)print .*", r"\1pass", script.read_text())).body
    module = ast.Module([own for own in body if isinstance(own, ast.FunctionDef)], [])
    exec(compile(module, script, "exec"), settings)  # noqa: S102
    return settings


def front(files: list[Path], checkout: Path) -> tuple[int, float]:
    budgets = {f"{side}_dummy_pkt_num": 1700 for side in ("client", "server")}
    budgets |= {f"{side}_min_dummy_pkt_num": 1 for side in ("client", "server")}
    settings = {"min_wnd": 1, "max_wnd": 14, "start_padding_time": 0, "logger": logging.getLogger()}
    simulator = functions(checkout / "defenses/front/main.py", np=np, **budgets, **settings)
    traces = [own for own in map(np.loadtxt, files) if own.ndim == 2 and own[:, 1].min() < 0]
    start = time.process_time()
    for trace in traces:
        simulator["RP"](trace)
    return sum(map(len, traces)), time.process_time() - start


def regulator(files: list[Path], checkout: Path) -> tuple[int, float]:
    heavy = SimpleNamespace(
        orig_rate=277, dep_rate=0.94, budget=3550, threshold=3.55, upload_ratio=3.95, delay_cap=1.77
    )
    simulator = functions(checkout / "regulator_sim.py", np=np, args=heavy)
    traces = [np.loadtxt(file, ndmin=2) for file in files]
    sides = [[own[own[:, 1] == sign, 0].tolist() for sign in (-1, 1)] for own in traces]
    sides, start = [own for own in sides if len(own[0]) > 10], time.process_time()
    for downloads, uploads in sides:
        simulator["regulator_upload_full"](simulator["regulator_download"](downloads), uploads)
    return sum(len(own[0]) + len(own[1]) for own in sides), time.process_time() - start


def dynaflow(files: list[Path], checkout: Path) -> tuple[int, float]:
    """Its one function also reads and writes, which it is given memory for."""
    cells = [file.read_text().replace("\n", " 0 498\n") for file in files]
    unread = iter(cells)
    simulator = functions(
        checkout / "dynaflow.py",
        open=lambda _, mode: io.StringIO(next(unread) if mode == "r" else ""),
        os=SimpleNamespace(path=SimpleNamespace(exists=bool)),
        **dict.fromkeys(("data_loc", "choices_loc", "suffix"), "-"),
    )
    ends, start = simulator["create_end_sizes"](1.1), time.process_time()
    for _ in files:
        simulator["defend"](0, 0, range(400, 5201, 800), ends, 0.012, [0.0012, 0.005], 4, 100, "")
    return sum(own.count("\n") for own in cells), time.process_time() - start


def tamaraw(files: list[Path], checkout: Path) -> tuple[int, float]:
    sys.path.insert(0, str(checkout / "defenses/tamaraw"))
    simulator = importlib.import_module("tamaraw")
    lines = [[line.split() for line in file.read_text().splitlines()] for file in files]
    traces = [[[float(at) - float(own[0][0]), int(sign)] for at, sign in own] for own in lines]
    start = time.process_time()
    for trace in traces:
        sent = [trace[0]]
        simulator.Anoa(trace, sent, [""])
        simulator.AnoaPad(sorted(sent, key=lambda packet: packet[0]), [], 50, 0)
    return sum(map(len, traces)), time.process_time() - start


def wtf_pad(files: list[Path], checkout: Path, carried: bool) -> tuple[int, float]:
    sys.path.insert(0, str(checkout / "src"))
    adaptive, parser = map(importlib.import_module, ("adaptive", "parser"))
    sections = configparser.RawConfigParser()
    sections.read(checkout / "config.ini")
    simulator = adaptive.AdaptiveSimulator({**sections["default"], **sections["normal_rcv"]})
    traces = [parser.parse(file) for file in files]
    packets, seconds = sum(map(len, traces)), 0.0
    for trace in traces:
        own = simulator if carried else copy.deepcopy(simulator)
        start = time.process_time()
        own.simulate(trace)
        seconds += time.process_time() - start
    return packets, seconds


def main() -> None:
    folder, checkouts, defense = Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3]
    files = [folder / f"{site}-{visit}" for site in range(100) for visit in range(5)]
    if defense.startswith("wtf-pad"):
        packets, seconds = wtf_pad(files, checkouts / "wtfpad", defense.endswith("carried"))
    else:
        simulate, checkout = {
            "tamaraw": (tamaraw, "WebsiteFingerprinting"),
            "front": (front, "WebsiteFingerprinting"),
            "regulator": (regulator, "RegulaTor"),
            "dynaflow": (dynaflow, "DynaFlow"),
        }[defense]
        packets, seconds = simulate(files, checkouts / checkout)
    print(f'{{"packets": {packets}, "seconds": {seconds}}}')


if __name__ == "__main__":
    main()
