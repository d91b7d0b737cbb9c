"""Tiny stand-ins for the reader's own data, of which the manual's recipes speak.

Run it in a page's empty folder, with the page's file stem as the argument. It writes only what
that page needs, and nothing for a page that needs no data.
"""

import json
import struct
import sys
from pathlib import Path

import numpy as np

SITES = 4
VISITS = 20
UNMONITORED = 40

rng = np.random.default_rng(1)


def page_load(site):
    """Returns the times and directions of one visit. `site` is None for an unmonitored page."""
    burst = rng.integers(3, 20) if site is None else 4 + 3 * site
    requests = rng.integers(12, 16)
    directions = np.tile([1] + [-1] * burst, requests)
    return np.cumsum(rng.exponential(0.02, len(directions))), directions


def visits():
    """Yields the site and the number of each visit of a crawl."""
    for site in range(SITES):
        for number in range(VISITS):
            yield site, number
    for number in range(UNMONITORED):
        yield None, number


def write_crawl():
    """Writes `my-crawl` in Wang's layout."""
    folder = Path("my-crawl")
    folder.mkdir()
    for site, number in visits():
        name = str(number) if site is None else f"{site}-{number}"
        np.savetxt(folder / name, np.column_stack(page_load(site)), "%.6f\t%d")


def pcap(times, directions):
    """Returns a capture of one TCP connection to a Tor guard, with a cell in each packet."""
    addresses = {1: bytes([10, 0, 0, 2]), -1: bytes([192, 0, 2, 1])}
    ports = {1: 50000, -1: 9001}
    sequence = {1: 0, -1: 0}
    cell = bytes(514)
    raw_ip, tcp_protocol, ack_flag = 101, 6, 0x10
    parts = [struct.pack("<IHHiIII", 0xA1B2C3D4, 2, 4, 0, 0, 65535, raw_ip)]
    for time, way in zip(times, directions, strict=True):
        length = 40 + len(cell)
        seconds, microseconds = divmod(int(time * 1e6), 10**6)
        record = struct.pack("<IIII", 1_700_000_000 + seconds, microseconds, length, length)
        ip = struct.pack(">BxH4xBB2x", 0x45, length, 64, tcp_protocol)
        ip += addresses[way] + addresses[-way]
        tcp = struct.pack(">HHII", ports[way], ports[-way], sequence[way], sequence[-way])
        tcp += struct.pack(">BBH4x", 0x50, ack_flag, 65535)
        parts.append(record + ip + tcp + cell)
        sequence[way] += len(cell)
    return b"".join(parts)


def write_captures():
    """Writes `my-captures`, with a folder for each site."""
    names = ["example.com", "example.net", "example.org", "example.edu"]
    for site, number in visits():
        folder = Path("my-captures", "unmonitored" if site is None else names[site])
        folder.mkdir(parents=True, exist_ok=True)
        (folder / f"{number}.pcap").write_bytes(pcap(*page_load(site)))


def write_wflib_arrays():
    """Writes a closed world into `datasets/CW`, as WFlib's `dataset_split.py` leaves it."""
    folder = Path("datasets/CW")
    folder.mkdir(parents=True)
    for part, per_site in [("train", 16), ("valid", 2), ("test", 4)]:
        sites = np.arange(SITES).repeat(per_site)
        rows = np.zeros((len(sites), 300))
        for row, site in zip(rows, sites, strict=True):
            times, directions = page_load(site)
            row[: len(times)] = times * directions
        np.savez(folder / f"{part}.npz", X=rows, y=sites)


def invent_words(count):
    syllables = [consonant + vowel for consonant in "bdfgklmnprtvz" for vowel in "aiou"]
    return ["".join(rng.choice(syllables, 3)) for _ in range(count)]


def write_log(header, users, words):
    """Writes `my-log.tsv`, which runs from January to March 2024."""
    first_day = np.datetime64("2024-01-01T00:00:00")
    lines = ["\t".join(header)]
    for user in range(users):
        interests = rng.choice(words, 12)
        longest = rng.integers(2, 6)
        for second in np.sort(rng.integers(90 * 86400, size=rng.integers(10, 30))):
            query = " ".join(rng.choice(interests, rng.integers(1, longest + 1)))
            lines.append(f"u{user}\t{query}\t{first_day + second}")
    Path("my-log.tsv").write_text("\n".join(lines) + "\n")


def write_log_for_mixing():
    write_log(["participant", "typed", "sent"], 200, invent_words(600))


def write_log_with_feed_and_corpus():
    words = invent_words(300)
    write_log(["user", "query", "time"], 40, words)
    headlines = [" ".join(rng.choice(words, 6)).title() for _ in range(100)]
    Path("my-feed.txt").write_text("\n".join(headlines) + "\n")
    articles = [{"title": title, "text": " ".join(rng.choice(words, 30))} for title in headlines]
    Path("my-corpus.jsonl").write_text("".join(json.dumps(article) + "\n" for article in articles))


WRITERS = {
    "both-worlds": write_crawl,
    "from-wflib": write_wflib_arrays,
    "mixing": write_log_for_mixing,
    "own-captures": write_captures,
    "own-obfuscator": write_log_with_feed_and_corpus,
}

if __name__ == "__main__":
    if write := WRITERS.get(sys.argv[1]):
        write()
