"""One small crawl, written in every layout by the tools that made the public sets.

`make` writes the layouts and a manifest that loads them. `check` holds what was loaded to the crawl.
"""

import gzip
import json
import pickle
import random
import shutil
import sys
from pathlib import Path

import dpkt
import h5py
import hdf5plugin
import numpy as np
import pyarrow as pa

WIDTH = 40
draw = random.Random(1)


def visit():
    """Milliseconds and directions."""
    times = [0, *sorted(draw.sample(range(1, 30_000), draw.randrange(10, 30)))]
    return [(time, 1 if time == 0 else draw.choice([1, -1, -1])) for time in times]


MONITORED = [(site, number, visit()) for site in range(3) for number in range(3)]
CRAWL = MONITORED + [(None, number, visit()) for number in range(3)]


def write(path, content):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(content.encode() if isinstance(content, str) else content)


def folders():
    for site, number, cells in CRAWL:
        name = number if site is None else f"{site}-{number}"
        folder = "unmonitored" if site is None else site
        wang = "".join(f"{time / 1000}\t{sign}\n" for time, sign in cells)
        write(f"wang/{name}", wang)
        write(f"gzipped/{name}.gz", gzip.compress(wang.encode()))
        write(f"gong/{name}.cell", "".join(f"{t / 1000}\t{s * 543}\n" for t, s in cells))
        write(f"tik-tok/{'unmon' if site is None else 'mon'}/x/{name}", wang + "31.0\t0\n")
        kfp = f"Unmonitored/{number}" if site is None else f"Alexa_Monitored/{site}_{number}"
        write(f"k-fp/{kfp}", "".join(f"{1_400_000_000 + t / 1000:.3f} {s}\n" for t, s in cells))
        lines = (f"{time}000000,{'sn' if sign > 0 else 'r'},514\n" for time, sign in cells)
        write(f"maybenot/{folder}/{number}.log", "".join(lines))
        ways = {1: "nonpadding_sent", -1: "padding_received"}
        events = "".join(f"{t * 10**6 + 5:016} circpad_cell_event_{ways[s]}\n" for t, s in cells)
        circpad = f"unmonitored/{number}" if site is None else f"{site * 10 + number}-0"
        write(f"circpad/{circpad}.trace", "0 connection_ap_handshake_send_begin a.com\n" + events)
        write(f"own/run {number} of {folder}.txt", wang)
        for kind, writer in [("pcap", dpkt.pcap.Writer), ("pcapng", dpkt.pcapng.Writer)]:
            Path(kind).mkdir(exist_ok=True)
            with open(f"{kind}/{name}.{kind}", "wb") as file:
                capture(writer(file), cells)
    rows = [
        f"run {n} of {'unmonitored' if s is None else s}.txt;{s if s is not None else ''}"
        for s, n, _ in CRAWL
    ]
    write("labels.csv", "\ufeffOur crawl\r\nFile;Site\r\n" + "\r\n".join(rows))
    for kind in ["zip", "gztar", "xztar"]:
        Path(shutil.make_archive("packed", kind, ".", "wang")).rename(f"wang.{kind}")


def capture(writer, cells):
    """With a handshake, and after each cell its retransmission and an acknowledgement."""
    ends, sent = {1: (b"\x0a\0\0\2", 5000), -1: (b"\xc0\0\2\1", 443)}, {1: 2**32 - 900, -1: 7}

    def send(time, sign, size, flags=dpkt.tcp.TH_ACK):
        (source, sport), (target, dport) = ends[sign], ends[-sign]
        tcp = dpkt.tcp.TCP(sport=sport, dport=dport, seq=sent[sign] % 2**32, flags=flags)
        tcp.data = bytes(size)
        frame = dpkt.ethernet.Ethernet(data=dpkt.ip.IP(src=source, dst=target, p=6, data=tcp))
        writer.writepkt(bytes(frame), 1000 + time / 1000)

    send(-9, 1, 0, dpkt.tcp.TH_SYN)
    sent[1] += 1
    for time, sign in cells:
        send(time, sign, 54)
        send(time + 0.25, sign, 54)
        sent[sign] += 54
        send(time + 0.5, -sign, 0)


def padded(crawl, value, dtype):
    rows = [[value(*cell) for cell in cells] for _, _, cells in crawl]
    return np.array([row + [0] * (WIDTH - len(row)) for row in rows], dtype)


def arrays():
    signs = padded(CRAWL, lambda _, sign: sign, "f8")
    labels = np.array([3 if site is None else site for site, _, _ in CRAWL])
    timed = padded(CRAWL, lambda time, sign: sign * time / 1000, "f8")
    np.savez_compressed("wflib.npz", X=timed, y=labels)
    np.savez("wflib-fortran.npz", X=np.asfortranarray(timed.astype(">f4")), y=labels)
    np.savez(
        "awf.npz",
        data=signs[:9].astype("i1"),
        labels=np.array([str(y) for y in labels[:9]], object),
    )
    for name, rows in [("all_closed_world", slice(9)), ("all_open_world", slice(9, None))]:
        Path("var-cnn").mkdir(exist_ok=True)
        metadata = [[len(cells), 0, 0, 0, 0, 0, 0] for _, _, cells in CRAWL[rows]]
        np.savez(
            f"var-cnn/{name}.npz",
            dir_seq=signs[rows].astype("i1"),
            time_seq=abs(timed[rows]).astype("f4"),
            metadata=np.array(metadata, "f4"),
            labels=(labels[rows] + 1) % 4,
        )
    for protocol in range(6):
        for kind, convert in [("lists", np.ndarray.tolist), ("arrays", np.array), ("rows", list)]:
            for first, part in enumerate(["train", "valid", "test"]):
                for letter, array in [("X", signs), ("y", labels.astype("f8"))]:
                    content = pickle.dumps(convert(array[first::3]), protocol)
                    write(f"df-{kind}-{protocol}/{letter}_{part}_NoDef.pkl", content)


def circuits():
    cell = [("time", "f8"), ("direction", "i1"), ("cell_cmd", "u1"), ("relay_cmd", "u1")]
    names = [("uuid", "S32"), ("domain", "S44"), ("shortest_private_suffix", "S44")]
    numbers = [("day", "u1"), ("port", "u2"), ("len", "u2"), ("cells", cell, (WIDTH,))]
    table = np.zeros(len(MONITORED), names + numbers)
    for row, (site, number, cells) in zip(table, MONITORED, strict=True):
        row["domain"], row["len"] = ("www" if number else str(site)), len(cells)
        row["shortest_private_suffix"] = str(site) if number else ""
        row["cells"][: len(cells)] = [(100 + time / 1000, sign, 3, 2) for time, sign in cells]
    packings = {"plain": {}, "gzip": {"compression": "gzip", "chunks": (2,)}}
    for codec in ["lz4", "zstd", "blosclz"]:
        packings[codec] = {**hdf5plugin.Blosc(codec), "chunks": (4,)}
    for name, options in packings.items():
        with h5py.File(f"gtt23-{name}.hdf5", "w") as file:
            file.create_dataset("circuits", data=table, **options)


def make():
    folders()
    arrays()
    circuits()
    keys = {
        "df": "unmonitored_class = 3",
        "wflib": "unmonitored_class = 3",
        "own": r"pattern = 'run (?<visit>\d+) of (?<site>\w+)'",
    }
    paths = sorted(
        path.name for path in Path().iterdir() if path.name not in ["m.toml", "labels.csv"]
    )
    lines = ["[stages.traces]", "kind = 'traffic.load'"]
    for path in paths:
        own = "".join(f", {text}" for lead, text in keys.items() if path.startswith(lead))
        lines.append(f"each.'{path.replace('.', '-')}' = {{ path = '{path}'{own} }}")
    lines.append("each.table = { path = 'own', labels = 'labels.csv' }")
    apart = "path = 'var-cnn/all_closed_world.npz', unmonitored = 'maybenot/unmonitored'"
    write("m.toml", "\n".join([*lines, f"each.apart = {{ {apart} }}"]))


def check():
    for node in json.loads(Path("out/run.json").read_text())["nodes"]:
        layout = node["axes"]["traces"]
        rows = pa.ipc.open_file(f"{node['path']}/traces.arrow").read_all().to_pylist()
        crawl = MONITORED if layout.startswith(("awf", "gtt23")) else CRAWL
        for row, (site, number, cells) in zip(rows, crawl, strict=True):
            assert row["class"] == (None if site is None else str(site)), layout
            assert row["direction"] == [sign for _, sign in cells], layout
            times = [] if layout.startswith(("awf", "df")) else [t * 10**6 for t, _ in cells]
            assert (row["time_ns"], row["size"], row["cut"]) == (times, [], False), layout
            if layout.startswith("df"):
                assert row["part"] == ["train", "validation", "test"][number], layout
        print(layout, node["stats"]["format"])


{"make": make, "check": check}[sys.argv[1]]()
