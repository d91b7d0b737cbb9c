"""Times a defense's original simulator on the first VISITS visits to each site.

    python -m peers.simulators TRACES VISITS CHECKOUTS DEFENSE

CHECKOUTS is a folder with checkouts of websitefingerprinting/WebsiteFingerprinting, wtfpad/wtfpad,
jkhollandjr/RegulaTor, davidboxboro/DynaFlow and TrafficSliver/splitting_simulator. The time leaves
out reading the traces.
"""

import ast
import configparser
import copy
import importlib
import io
import json
import logging
import random
import re
import sys
import time
from dataclasses import asdict, dataclass
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
from crawl import list_crawl


@dataclass
class Timing:
    """How many packets a simulator was given, and the CPU time that it took."""

    packets: int
    seconds: float


def load_functions(script: Path, **global_names: object) -> dict[str, Any]:
    """Defines a script's functions among `global_names`, and runs nothing else of it.

    The scripts cannot be imported, because they parse a command line and plot at their top level.
    """
    # Some scripts have Python 2's print statements, or mix tabs with spaces. The main block of
    # TrafficSliver's does not parse at all.
    source, _, _ = script.read_text().expandtabs().partition("\nif __name__ ==")
    source = re.sub(r"(?m)^(\s+)print .*", r"\1pass", source)
    functions: list[ast.stmt] = [
        statement for statement in ast.parse(source).body if isinstance(statement, ast.FunctionDef)
    ]
    exec(compile(ast.Module(functions, []), script, "exec"), global_names)  # noqa: S102
    return global_names


def front(files: list[Path], checkout: Path) -> Timing:
    simulator = load_functions(
        checkout / "defenses/front/main.py",
        np=np,
        logger=logging.getLogger(),
        client_dummy_pkt_num=1700,
        server_dummy_pkt_num=1700,
        client_min_dummy_pkt_num=1,
        server_min_dummy_pkt_num=1,
        min_wnd=1,
        max_wnd=14,
        start_padding_time=0,
    )
    # A trace is an array of times and directions. The simulator needs an incoming packet.
    traces = [np.loadtxt(file) for file in files]
    traces = [trace for trace in traces if trace.ndim == 2 and trace[:, 1].min() < 0]
    start = time.process_time()
    for trace in traces:
        simulator["RP"](trace)
    return Timing(sum(map(len, traces)), time.process_time() - start)


def regulator(files: list[Path], checkout: Path) -> Timing:
    heavy = SimpleNamespace(
        orig_rate=277, dep_rate=0.94, budget=3550, threshold=3.55, upload_ratio=3.95, delay_cap=1.77
    )
    simulator = load_functions(checkout / "regulator_sim.py", np=np, args=heavy)
    traces = []
    for file in files:
        times, directions = np.loadtxt(file, ndmin=2).T
        downloads, uploads = times[directions == -1].tolist(), times[directions == 1].tolist()
        # The simulator crashes on a trace with fewer incoming packets.
        if len(downloads) > 10:
            traces.append((downloads, uploads))
    start = time.process_time()
    for downloads, uploads in traces:
        simulator["regulator_upload_full"](simulator["regulator_download"](downloads), uploads)
    packets = sum(len(downloads) + len(uploads) for downloads, uploads in traces)
    return Timing(packets, time.process_time() - start)


def dynaflow(files: list[Path], checkout: Path) -> Timing:
    """Its one function also reads and writes files, so it gets an `open` that works in memory."""
    # It expects two more columns.
    texts = [file.read_text().replace("\n", " 0 498\n") for file in files]
    unread = iter(texts)
    simulator = load_functions(
        checkout / "dynaflow.py",
        open=lambda _path, mode: io.StringIO(next(unread) if mode == "r" else ""),
        os=SimpleNamespace(path=SimpleNamespace(exists=lambda _path: True)),
        data_loc="-",
        choices_loc="-",
        suffix="-",
    )
    end_sizes = simulator["create_end_sizes"](1.1)
    switch_points, intervals = range(400, 5201, 800), [0.0012, 0.005]
    start = time.process_time()
    for _ in files:
        simulator["defend"](0, 0, switch_points, end_sizes, 0.012, list(intervals), 4, 100, "")
    return Timing(sum(text.count("\n") for text in texts), time.process_time() - start)


def tamaraw(files: list[Path], checkout: Path) -> Timing:
    sys.path.insert(0, str(checkout / "defenses/tamaraw"))
    simulator = importlib.import_module("tamaraw")
    traces = []
    for file in files:
        rows = [line.split() for line in file.read_text().splitlines()]
        first_time = float(rows[0][0])
        traces.append([[float(at) - first_time, int(direction)] for at, direction in rows])
    start = time.process_time()
    for trace in traces:
        sent = [trace[0]]
        simulator.Anoa(trace, sent, [""])
        simulator.AnoaPad(sorted(sent, key=lambda packet: packet[0]), [], 50, 0)
    return Timing(sum(map(len, traces)), time.process_time() - start)


def wtf_pad(files: list[Path], checkout: Path, carry_state: bool) -> Timing:
    """With `carry_state`, one simulator serves all traces. Otherwise each gets a fresh copy."""
    sys.path.insert(0, str(checkout / "src"))
    adaptive, parser = importlib.import_module("adaptive"), importlib.import_module("parser")
    config = configparser.RawConfigParser()
    config.read(checkout / "config.ini")
    original = adaptive.AdaptiveSimulator({**config["default"], **config["normal_rcv"]})
    traces = [parser.parse(file) for file in files]
    timing = Timing(packets=sum(map(len, traces)), seconds=0.0)
    for trace in traces:
        simulator = original if carry_state else copy.deepcopy(original)
        start = time.process_time()
        simulator.simulate(trace)
        timing.seconds += time.process_time() - start
    return timing


def traffic_sliver(files: list[Path], checkout: Path) -> Timing:
    """The script reads all measured latencies again for each trace. Here it is spared that."""
    python_2 = {"np": np, "random": random, "xrange": range}
    multipath = load_functions(checkout / "multipath.py", **python_2)
    multipath["getWeights"] = lambda paths, _alphas: np.random.dirichlet(np.ones(paths))
    texts = {file: file.read_text() for file in files}
    simulator = load_functions(
        checkout / "simulator.py",
        **python_2,
        multipath=SimpleNamespace(**multipath),
        glob=SimpleNamespace(glob=lambda _pattern: files),
        natsorted=list,
        open=lambda file, _mode: io.StringIO(texts.get(file) or file.read_text()),
    )
    latencies = simulator["getCircuitLatencies"](checkout / "circuits_latencies_new.txt", 5)
    simulator["getCircuitLatencies"] = lambda _file, _paths: latencies
    simulator["saveInFile2"] = lambda *_arguments: None
    start = time.process_time()
    simulator["sim_bwr"](5, None, [""], "", "50,70", "")
    return Timing(sum(text.count("\n") for text in texts.values()), time.process_time() - start)


def main() -> None:
    crawl, per_site = list_crawl(Path(sys.argv[1])), int(sys.argv[2])
    checkouts, defense = Path(sys.argv[3]), sys.argv[4]
    files = [file for visits in crawl.visits_by_site.values() for file in visits[:per_site]]
    match defense:
        case "wtf-pad" | "wtf-pad-carried":
            timing = wtf_pad(files, checkouts / "wtfpad", carry_state=defense == "wtf-pad-carried")
        case "tamaraw":
            timing = tamaraw(files, checkouts / "WebsiteFingerprinting")
        case "front":
            timing = front(files, checkouts / "WebsiteFingerprinting")
        case "regulator":
            timing = regulator(files, checkouts / "RegulaTor")
        case "dynaflow":
            timing = dynaflow(files, checkouts / "DynaFlow")
        case "traffic-sliver":
            timing = traffic_sliver(files, checkouts / "splitting_simulator")
        case _:
            raise SystemExit(f"there is no simulator of {defense}")
    print(json.dumps(asdict(timing)))


if __name__ == "__main__":
    main()
