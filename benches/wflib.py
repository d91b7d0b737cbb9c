"""Compares how fast WFlib's DF trains through `net.python` and in PyTorch, and prints a table.

    wflib.py WFLIB WANG14 [--pipe PROGRAM] [--peers stock tuned]

*Stock* is WFlib's own loop: 32 bits and Adamax. *Tuned* is the same module under autocast where the
CPU has bfloat16, with fused Adam, and with freed memory kept. To measure a CPU without bfloat16,
set ATEN_CPU_CAPABILITY=avx2 and ONEDNN_MAX_CPU_ISA=AVX2.
"""

import argparse
import runpy
import sys
import tempfile
import time
from pathlib import Path

import torch
from measure import HERE, keep_freed_memory, time_process

SITES = 10
BATCH = 128
LENGTH = 5000
# `pipe` times all epochs but the first. Each has five steps.
EPOCHS = 4
WARM_UP_STEPS = 3
TIMED_STEPS = 8


def peer_rate(wflib: Path, peer: str, precision: str) -> float:
    """Trains DF on one batch that is ready in memory, and returns the traces a second."""
    model = runpy.run_path(str(wflib / "WFlib/models/DF.py"))["DF"](SITES)
    optimiser: torch.optim.Optimizer = torch.optim.Adamax(model.parameters(), 2e-3)
    if peer == "tuned":
        keep_freed_memory()
        optimiser = torch.optim.Adam(model.parameters(), fused=True)
    directions, labels = torch.randn(BATCH, 1, LENGTH).sign(), torch.arange(BATCH) % SITES
    step_ends = []
    for _ in range(WARM_UP_STEPS + TIMED_STEPS):
        optimiser.zero_grad()
        with torch.autocast("cpu", enabled=peer == "tuned" and precision == "bfloat16"):
            loss = torch.nn.functional.cross_entropy(model(directions), labels)
        torch.autograd.backward(loss)
        optimiser.step()
        step_ends.append(time.perf_counter())
    return BATCH * TIMED_STEPS / (step_ends[-1] - step_ends[WARM_UP_STEPS - 1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("wflib", type=lambda path: Path(path).resolve())
    parser.add_argument("traces")
    parser.add_argument("--pipe", default=HERE.parent / "target/release/pipe")
    parser.add_argument("--peers", nargs="+", default=["stock", "tuned"])
    parser.add_argument("--as-peer", metavar="PRECISION", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.as_peer:
        print(peer_rate(args.wflib, args.peers[0], args.as_peer))
        return

    with tempfile.TemporaryDirectory() as scratch:
        command = [args.pipe, "run", HERE / "wflib.toml", "network", "--only=network=df", "--json"]
        command += [f"--set=data={args.traces}", f"--set=wflib={args.wflib}"]
        command += [f"--set=sites={SITES}", f"--set=epochs={EPOCHS}", "--set=network.device=cpu"]
        run = time_process([*command, f"--cache={scratch}/cache", f"--out={scratch}/out"])
    stats = run.node("network")["stats"]
    rate = stats["traces_per_second"]
    print(f"| DF in {stats['precision']} | Traces a second | Ratio |\n|---|--:|--:|")
    print(f"| `net.python` | {rate:.1f} | |")
    for peer in args.peers:
        # Each peer has a process of its own, since the setting of `malloc` cannot be undone.
        arguments = [args.wflib, args.traces, f"--as-peer={stats['precision']}", "--peers", peer]
        rate_of_peer = time_process([sys.executable, "-B", __file__, *arguments]).output
        print(f"| {peer} | {rate_of_peer:.1f} | {rate / rate_of_peer:.1f} |")


if __name__ == "__main__":
    main()
