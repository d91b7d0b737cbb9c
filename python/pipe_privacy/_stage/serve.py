"""The main program of a Python stage: it loads the target, and has the stage's module serve it.

That module has `serve(target, params, channel)`. It may also have `check(target)`, which is called
before the run, and `HAS_PRIVATE_DATA`, which keeps exceptions' messages out of logs.
"""

import bdb
import contextlib
import functools
import importlib
import os
import signal
import sys
import warnings
from typing import Any, NoReturn

from . import failure, seeding, target
from .channel import Channel, Closed


@functools.cache
def skip_breakpoint(*_: object, **__: object) -> None:
    print("breakpoint() is skipped; `pipe debug` stops there")


class Describer:
    """Gives the text of an exception. Under `pipe debug`, a terminal gets the debugger first."""

    def __init__(self, is_debugged: bool) -> None:
        self.is_debugged = is_debugged
        self.has_private_data = False

    def __call__(self, error: BaseException) -> str:
        if isinstance(error, bdb.BdbQuit | KeyboardInterrupt):
            return "it was stopped"
        hides_message = self.has_private_data and not self.is_debugged
        text = failure.describe(error, hides_message=hides_message)
        if self.is_debugged and sys.stdin.isatty() and (frames := failure.up_to_users_code(error)):
            print(text, file=sys.stderr)
            importlib.import_module("pdb").post_mortem(frames)
            return text.splitlines()[-1]
        return text


def fork_for(channels: list[Channel]) -> tuple[Channel, list[int] | None]:
    """Forks until there is one process for each channel, and so returns in each of them.

    Each process gets the channel that it is to serve. The original process serves the first, and
    also gets the ids of its children, to wait for. A child gets `None` in their place.
    """
    kept, children = channels[0], []
    for channel in channels[1:]:
        with warnings.catch_warnings():
            # Python warns if any library has started a thread, as one that only waits.
            warnings.simplefilter("ignore", DeprecationWarning)
            child = os.fork()
        if not child:
            kept = channel
            break
        children.append(child)
    # pipe sees that a process has died only if no other holds its channel open.
    for channel in channels:
        if channel is not kept:
            channel.close()
    return kept, children if kept is channels[0] else None


def wait_for(children: list[int]) -> None:
    """Waits for the other processes, and fails if one of them has crashed."""
    for child in children:
        code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        if code:
            how = signal.Signals(-code).name if code < 0 else f"the exit status {code}"
            sys.exit(f"a process of the stage ended with {how}")


def main(order: dict[str, Any]) -> NoReturn:
    describer = Describer(order["is_debugged"])
    channels = [Channel(int(descriptor), describer) for descriptor in sys.argv[4:]]
    del sys.argv[1:]
    if not describer.is_debugged:
        sys.breakpointhook = skip_breakpoint

    called = None
    with contextlib.suppress(Closed), channels[0].reporting():
        module = importlib.import_module(f"pipe_privacy.{order['module']}")
        # A module that draws when it is imported must draw the same for every node.
        seeding.seed_global_generators(0)
        called = target.load(order["target"])
        channels[0].send({})
    if called is None:
        sys.exit()

    describer.has_private_data = getattr(module, "HAS_PRIVATE_DATA", False)
    channel, children = fork_for(channels)
    with contextlib.suppress(Closed), channel.reporting():
        module.serve(called, order["params"], channel)
    channel.close()
    if children is None:
        # What the first process registered to run at its exit must run only once.
        os._exit(0)
    wait_for(children)
    sys.exit()
