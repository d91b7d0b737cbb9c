"""Writes data in each layout that `pipe` reads, and times the usual way to load one in Python.

python -m peers.layouts write FOLDER TRACES LOG
python -m peers.layouts load PATH
"""

import json
import pickle
import sys
import timeit
from collections.abc import Callable
from pathlib import Path
from socket import inet_aton
from typing import Any

import dpkt
import h5py
import hdf5plugin
import numpy as np
import pandas as pd
from crawl import list_crawl

Visits = list[tuple[int, int, Any]]
WIDTH = 5000
CLIENT = "10.0.0.2"
AOL = ["AnonID", "Query", "QueryTime"]


def write_folders(crawl: Visits, folder: Path) -> None:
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
                sport, dport = [40000, 9001][:: int(sign)]
                tcp = dpkt.tcp.TCP(sport=sport, dport=dport, seq=number * 543, flags=16)
                tcp.data = bytes(543)
                source, target = ends[:: int(sign)]
                ip = dpkt.ip.IP(src=source, dst=target, p=6, data=tcp)
                writer.writepkt(bytes(dpkt.ethernet.Ethernet(data=ip)), seconds)


def write_packet_lists(crawl: Visits, folder: Path) -> None:
    """One visit in ten, as the capture tools print it. For QUIC it is a capture of UDP."""
    (folder / "quic").mkdir()
    for site, visit, cells in crawl[::10]:
        packets: Any = [
            (time, *[CLIENT, "192.0.2.1"][:: int(sign)]) for time, sign in cells.tolist()
        ]
        ports = {CLIENT: 40000, "192.0.2.1": 9001}
        texts = {
            "tshark": [
                f"{n} {t:.9f} {a} → {b} TLSv1.2 609 Application Data"
                for n, (t, a, b) in enumerate(packets)
            ],
            "tcpdump": [
                f"{1.6e9 + t:.6f} IP {a}.{ports[a]} > {b}.{ports[b]}: Flags [P.], "
                f"seq {543 * n}:{543 * n + 543}, ack 1, win 501, length 543"
                for n, (t, a, b) in enumerate(packets)
            ],
            "wireshark": ['"No.","Time","Source","Destination","Protocol","Length","Info"']
            + [
                f'"{n}","{t:.6f}","{a}","{b}","TLSv1.2","609","Application Data"'
                for n, (t, a, b) in enumerate(packets)
            ],
        }
        for layout, lines in texts.items():
            (folder / layout).mkdir(exist_ok=True)
            (folder / layout / f"{site}-{visit}.txt").write_text("\n".join(lines) + "\n")
        with open(folder / f"quic/{site}-{visit}.pcap", "wb") as file:
            writer = dpkt.pcap.Writer(file)
            for time, source, target in packets:
                udp = dpkt.udp.UDP(sport=ports[source], dport=ports[target], data=bytes(543))
                ip = dpkt.ip.IP(src=inet_aton(source), dst=inet_aton(target), p=17, data=udp)
                writer.writepkt(bytes(dpkt.ethernet.Ethernet(data=ip)), time)


def write_tables_and_trees(crawl: Visits, folder: Path) -> None:
    lengths = [len(cells) for _, _, cells in crawl]
    all_cells = np.concatenate([cells for _, _, cells in crawl])
    table = pd.DataFrame(
        {
            "site": np.repeat([site for site, _, _ in crawl], lengths),
            "trace_id": np.repeat(np.arange(len(crawl)), lengths),
            "time": all_cells[:, 0],
            "direction": all_cells[:, 1].astype(int),
        }
    )
    table.to_csv(folder / "long.csv", index=False)
    table.to_parquet(folder / "long.parquet")
    by_site: dict[int, list[Any]] = {}
    for layout in ["columns", "json"]:
        (folder / layout).mkdir()
    for site, visit, cells in crawl:
        pairs = [(time, int(sign)) for time, sign in cells.tolist()]
        rows = "".join(f"{time},{sign},543\n" for time, sign in pairs)
        (folder / f"columns/{site}-{visit}.csv").write_text("time,direction,size\n" + rows)
        (folder / f"json/{site}-{visit}.json").write_text(json.dumps(pairs))
        by_site.setdefault(site, []).append([(time + 1e-6) * sign for time, sign in pairs])
    (folder / "sites.pkl").write_bytes(pickle.dumps(by_site))


def write_arrays(crawl: Visits, folder: Path) -> None:
    padded = np.zeros((len(crawl), WIDTH, 2))
    for row, (_, _, cells) in zip(padded, crawl, strict=True):
        row[: len(cells)] = cells[:WIDTH]
    times, signs, labels = padded[..., 0], padded[..., 1], np.array([site for site, _, _ in crawl])
    np.savez_compressed(folder / "wflib.npz", X=(times + 1e-6) * signs, y=labels)
    np.savez(folder / "wflib-stored.npz", X=(times + 1e-6) * signs, y=labels)
    np.savez_compressed(folder / "awf.npz", data=signs.astype("i1"), labels=labels.astype(str))
    with h5py.File(folder / "named.h5", "w") as file:
        file.create_dataset("traces", data=(times + 1e-6) * signs, compression="gzip")
        file["labels"] = labels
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


def checked(times: Any, directions: Any) -> object:
    """As `pipe` leaves a trace: checked, in order of time, and in nanoseconds from its start."""
    times, directions = np.asarray(times, float), np.asarray(directions)
    if not (len(times) and np.isfinite(times).all() and (abs(directions) == 1).all()):
        raise ValueError("a bad trace")
    order = np.argsort(times, kind="stable")
    return np.rint((times[order] - times.min()) * 1e9).astype("i8"), directions[order].astype("i1")


def of_signed_times(values: Any) -> object:
    values = np.trim_zeros(np.asarray(values), "b")
    return checked(abs(values), np.sign(values))


def packet_lists(folder: Path, time_field: int, source_field: int) -> object:
    """Reads tshark's or tcpdump's lines, and keeps those that carry data."""

    def read(path: Path) -> object:
        lines = path.read_text().splitlines()
        rows = [line.split() for line in lines if not line.endswith(("Len=0", "length 0"))]
        directions = [1 if row[source_field].startswith(CLIENT) else -1 for row in rows]
        return checked([float(row[time_field]) for row in rows], directions)

    return [read(path) for path in folder.iterdir()]


def wireshark(folder: Path) -> object:
    tables = (pd.read_csv(path) for path in folder.iterdir())
    with_data = (table[~table.Info.str.contains("Len=0", regex=False)] for table in tables)
    return [checked(table.Time, np.where(table.Source == CLIENT, 1, -1)) for table in with_data]


def long_table(table: Any) -> object:
    return [checked(rows.time, rows.direction) for _, rows in table.groupby(["site", "trace_id"])]


def named_arrays(path: Path) -> object:
    with h5py.File(path) as file:
        return [of_signed_times(row) for row in file["traces"][:]], file["labels"][:]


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
    rows = [(1, entry["title"].removeprefix("Searched for "), entry["time"]) for entry in entries]
    return tidy(pd.DataFrame(rows, columns=AOL))


TRACES: dict[str, Callable[[Path], object]] = {
    "maybenot": lambda path: by_line(path, ",", lambda word: word[0] == "s"),
    "circpad": lambda path: by_line(path, " ", lambda word: word.endswith("sent")),
    "pcap": captures,
    "quic": captures,
    "tshark": lambda path: packet_lists(path, time_field=1, source_field=2),
    "tcpdump": lambda path: packet_lists(path, time_field=0, source_field=2),
    "wireshark": wireshark,
    "columns": lambda path: [
        checked(table.time, table.direction) for table in map(pd.read_csv, path.iterdir())
    ],
    "long.csv": lambda path: long_table(pd.read_csv(path)),
    "long.parquet": lambda path: long_table(pd.read_parquet(path)),
    "json": lambda path: [
        checked(*np.array(json.loads(file.read_bytes())).T) for file in path.iterdir()
    ],
    "sites.pkl": lambda path: [
        of_signed_times(trace)
        for traces in pickle.loads(path.read_bytes()).values()
        for trace in traces
    ],
    "named.h5": named_arrays,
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
    """Writes the monitored traces and the log. Returns the kind that reads each file."""
    crawl = []
    for site, files in list_crawl(traces).visits_by_site.items():
        crawl += [(site, visit, np.loadtxt(file, ndmin=2)) for visit, file in enumerate(files)]
    write_folders(crawl, folder)
    write_packet_lists(crawl, folder)
    write_tables_and_trees(crawl, folder)
    write_arrays(crawl, folder)
    write_logs(log, folder)
    return dict.fromkeys(TRACES, "traffic.load") | dict.fromkeys(LOGS, "queries.load")


def load(path: Path) -> object:
    return timeit.timeit(lambda: (TRACES | LOGS)[path.name](path), number=1)


if __name__ == "__main__":
    paths = [Path(argument) for argument in sys.argv[2:]]
    print(json.dumps(write(*paths) if sys.argv[1] == "write" else load(*paths)))
