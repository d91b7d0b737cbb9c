"""Describes an exception by the frames of the user's own code."""

import os
import traceback
from types import TracebackType

PACKAGE_FOLDER = os.path.dirname(os.path.dirname(__file__))

# The messages of these exceptions name variables and types, and quote no data.
HARMLESS = (AttributeError, ImportError, IndexError, NameError, TypeError, ZeroDivisionError)


class UsageError(ValueError):
    """The user's code has broken a rule of pipe's. The message quotes no data."""


def is_ours(filename: str) -> bool:
    """Whether a frame is pipe's, or one of those through which pipe calls and imports."""
    is_plumbing = filename.endswith(("/contextlib.py", "/importlib/__init__.py"))
    return is_plumbing or filename.startswith((PACKAGE_FOLDER, "<frozen ", "<string>"))


def is_installed(filename: str) -> bool:
    return "/lib/python" in filename or "/lib64/python" in filename


def describe(error: BaseException, *, hides_message: bool = False) -> str:
    """Formats a traceback without the frames of pipe, or those of libraries.

    Of the libraries' frames only the last is kept, which says where the exception was raised. With
    `hides_message`, a message that may quote the data is left out.
    """
    frames = [f for f in traceback.extract_tb(error.__traceback__) if not is_ours(f.filename)]
    frames = [f for f in frames if not is_installed(f.filename) or f is frames[-1]]
    for frame in frames:
        frame.filename = frame.filename.removeprefix(os.getcwd() + os.sep)

    if isinstance(error, UsageError):
        summary = str(error)
    elif hides_message and not isinstance(error, HARMLESS):
        summary = f"{type(error).__name__}, whose message may quote a query"
    else:
        summary = "".join(traceback.format_exception_only(error))
    if not frames:
        return summary.rstrip()
    return "".join(["Traceback:\n", *traceback.format_list(frames), summary]).rstrip()


def up_to_users_code(error: BaseException) -> TracebackType | None:
    """Cuts the traceback after the last frame of the user's, so that a debugger starts there."""
    entry, last = error.__traceback__, None
    while entry:
        filename = entry.tb_frame.f_code.co_filename
        if not is_ours(filename) and not is_installed(filename):
            last = entry
        entry = entry.tb_next
    if not last:
        return None
    last.tb_next = None
    return error.__traceback__
