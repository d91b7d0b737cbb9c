"""Times a defense's original simulator on visits 0 to 4 of each Wang14 site, less its reading.

    simulators.py TRACES CHECKOUT tamaraw|wtf-pad|wtf-pad-carried

CHECKOUT is of websitefingerprinting/WebsiteFingerprinting for Tamaraw, or of wtfpad/wtfpad.
"""

import configparser
import copy
import importlib
import sys
import time
from pathlib import Path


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
    folder, checkout, defense = Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3]
    files = [folder / f"{site}-{visit}" for site in range(100) for visit in range(5)]
    if defense == "tamaraw":
        packets, seconds = tamaraw(files, checkout)
    else:
        packets, seconds = wtf_pad(files, checkout, carried=defense == "wtf-pad-carried")
    print(f'{{"packets": {packets}, "seconds": {seconds}}}')


if __name__ == "__main__":
    main()
