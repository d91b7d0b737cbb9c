"""`write FOLDER WANG14 LOG` saves the data in each layout. `load PATH` times Python's usual way."""

import json
import pickle
import sys
import timeit
from collections.abc import Callable
from pathlib import Path
from typing import Any

import dpkt
import h5py
import hdf5plugin
import numpy as np
import pandas as pd

Crawl = list[tuple[int, int, Any]]
WIDTH = 5000
AOL = ["AnonID", "Query", "QueryTime"]


def write_folders(crawl: Crawl, folder: Path) -> None:
    for site, visit, cells in crawl:
        rows = [(round(seconds * 1e9), sign > 0) for seconds, sign in cells.tolist()]
        ways = ["circpad_cell_event_nonpadding_received", "circpad_cell_event_nonpadding_sent"]
        texts = {
            f"maybenot/{site}/{visit}.log": (f"{ns},{'rs'[out]},514\n" for ns, out in rows),
            f"circpad/{site * 10}-{visit}.trace": (f"{ns:016} {ways[out]}\n" for ns, out in rows),
        }
        for name, lines in texts.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text("".join(lines))
    (folder / "pcap").mkdir()
    for site, visit, cells in crawl[::20]:
        with open(folder / f"pcap/{site}-{visit}.pcap", "wb") as file:
            writer, ends = dpkt.pcap.Writer(file), [b"\x0a\0\0\2", b"\xc0\0\2\1"]
            for number, (seconds, sign) in enumerate(cells):
                tcp = dpkt.tcp.TCP(seq=number * 543, flags=16, data=bytes(543))
                source, target = ends[:: int(sign)]
                ip = dpkt.ip.IP(src=source, dst=target, p=6, data=tcp)
                writer.writepkt(bytes(dpkt.ethernet.Ethernet(data=ip)), seconds)


def write_arrays(crawl: Crawl, folder: Path) -> None:
    padded = np.zeros((len(crawl), WIDTH, 2))
    for row, (_, _, cells) in zip(padded, crawl, strict=True):
        row[: len(cells)] = cells[:WIDTH]
    times, signs, labels = padded[..., 0], padded[..., 1], np.array([own[0] for own in crawl])
    np.savez_compressed(folder / "wflib.npz", X=(times + 1e-6) * signs, y=labels)
    np.savez(folder / "wflib-stored.npz", X=(times + 1e-6) * signs, y=labels)
    np.savez_compressed(folder / "awf.npz", data=signs.astype("i1"), labels=labels.astype(str))
    arrays: Any = {"dir_seq": signs.astype("i1"), "time_seq": (times + 1e-3).astype("f4")}
    arrays["time_seq"] *= abs(signs)
    np.savez_compressed(folder / "var-cnn.npz", **arrays, labels=labels + 1)
    for name, values in [("df-lists", signs.astype(int).tolist()), ("df-array", signs.copy())]:
        (folder / name).mkdir()
        (folder / name / "X_train.pkl").write_bytes(
            pickle.dumps(values, 2 if "lists" in name else 4)
        )
        (folder / name / "y_train.pkl").write_bytes(pickle.dumps(labels.tolist(), 2))
    cell = [("time", "f8"), ("direction", "i1"), ("cell_cmd", "u1"), ("relay_cmd", "u1")]
    table = np.zeros(len(crawl), [("domain", "S44"), ("len", "u2"), ("cells", cell, (WIDTH,))])
    table["domain"], table["len"] = labels, abs(signs).sum(1)
    table["cells"]["time"], table["cells"]["direction"] = times, signs
    with h5py.File(folder / "gtt23.hdf5", "w") as file:
        file.create_dataset("circuits", data=table, chunks=(20,), **hdf5plugin.Blosc("lz4"))


def write_logs(source: Path, folder: Path) -> None:
    """Ten copies of the log, as other users."""
    one = pd.read_csv(source, sep="\t", usecols=AOL, quoting=3, keep_default_na=False)
    log = pd.concat(one.assign(AnonID=one.AnonID * 10 + copy) for copy in range(10))
    log.to_csv(folder / "aol", sep="\t", index=False, quoting=3)
    log.to_csv(folder / "csv", index=False)
    log.to_json(folder / "json-lines", orient="records", lines=True)
    digits = log.QueryTime.str.replace(r"\D", "", regex=True)
    plain: Any = {"sep": "\t", "index": False, "header": False, "quoting": 3}
    pd.concat([log.AnonID, digits.str[2:], log.Query], axis=1).to_csv(folder / "excite", **plain)
    pd.concat([digits, log.AnonID, log.Query, log.AnonID], axis=1).to_csv(folder / "sogou", **plain)
    entries = [
        {"header": "Search", "title": f"Searched for {text}", "time": f"{when}Z", "products": []}
        for text, when in zip(one.Query, one.QueryTime, strict=True)
    ]
    (folder / "takeout").write_text(json.dumps(entries, indent=1))


def by_line(folder: Path, separator: str, is_outgoing: Callable[[str], bool]) -> object:
    def read(path: Path) -> object:
        rows = [line.split(separator) for line in path.read_text().splitlines()]
        return np.array([(int(row[0]), 1 if is_outgoing(row[1]) else -1) for row in rows])

    return [read(path) for path in folder.rglob("*.*")]


def captures(folder: Path) -> object:
    def read(path: Path) -> object:
        with open(path, "rb") as file:
            packets = [(at, dpkt.ethernet.Ethernet(raw).data) for at, raw in dpkt.pcap.Reader(file)]
        return np.array([(at, ip.src[0] == 10) for at, ip in packets if ip.data.data])

    return [read(path) for path in folder.iterdir()]


def pickles(folder: Path) -> object:
    return [np.asarray(pickle.loads(path.read_bytes())) for path in folder.iterdir()]


def tidy(log: Any, spelling: str = "ISO8601") -> object:
    """As `pipe` leaves a log: with parsed times, in order, and with each event once."""
    log["QueryTime"] = pd.to_datetime(log.QueryTime, format=spelling)
    return log.drop_duplicates(AOL).sort_values(["AnonID", "QueryTime"])


def tabbed(path: Path, **options: object) -> Any:
    return pd.read_csv(path, sep="\t", quoting=3, keep_default_na=False, **options)


def takeout(path: Path) -> object:
    entries = json.loads(path.read_text())
    rows = [(1, own["title"].removeprefix("Searched for "), own["time"]) for own in entries]
    return tidy(pd.DataFrame(rows, columns=AOL))


TRACES: dict[str, Callable[[Path], object]] = {
    "maybenot": lambda path: by_line(path, ",", lambda word: word[0] == "s"),
    "circpad": lambda path: by_line(path, " ", lambda word: word.endswith("sent")),
    "pcap": captures,
    "df-lists": pickles,
    "df-array": pickles,
    "awf.npz": lambda path: dict(np.load(path)),
    "wflib.npz": lambda path: dict(np.load(path)),
    "wflib-stored.npz": lambda path: dict(np.load(path)),
    "var-cnn.npz": lambda path: dict(np.load(path)),
    "gtt23.hdf5": lambda path: h5py.File(path)["circuits"][:],
}
LOGS: dict[str, Callable[[Path], object]] = {
    "aol": lambda path: tidy(tabbed(path)),
    "csv": lambda path: tidy(pd.read_csv(path, keep_default_na=False)),
    "json-lines": lambda path: tidy(pd.read_json(path, lines=True, dtype=False)),
    "excite": lambda path: tidy(
        tabbed(path, names=[AOL[n] for n in (0, 2, 1)], dtype=str), "%y%m%d%H%M%S"
    ),
    "sogou": lambda path: tidy(
        tabbed(path, names=[AOL[2], *AOL[:2], "rank"], dtype=str), "%Y%m%d%H%M%S"
    ),
    "takeout": takeout,
}


def write(folder: Path, traces: Path, log: Path) -> object:
    """From Wang14's monitored traces. Returns the kind that reads each file."""
    names = [(site, visit) for site in range(100) for visit in range(90)]
    crawl = [(s, v, np.loadtxt(traces / f"{s}-{v}", ndmin=2)) for s, v in names]
    write_folders(crawl, folder)
    write_arrays(crawl, folder)
    write_logs(log, folder)
    return dict.fromkeys(TRACES, "traffic.load") | dict.fromkeys(LOGS, "queries.load")


def load(path: Path) -> object:
    return timeit.timeit(lambda: (TRACES | LOGS)[path.name](path), number=1)


if __name__ == "__main__":
    paths = [Path(argument) for argument in sys.argv[2:]]
    print(json.dumps(write(*paths) if sys.argv[1] == "write" else load(*paths)))
