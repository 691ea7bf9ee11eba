"""Exception and warning classes, and helpers for their messages.

A message is one line: the cause, then the remedy. It names a parameter by its Python name in
backticks, as in `pixel_size` or `overwrite=True`. The command line rewrites these as flags.
"""

import re
import sys
import warnings
from collections.abc import Callable, Iterable, Sequence
from contextvars import ContextVar
from importlib.util import find_spec
from types import FrameType

PARAMETER_REFERENCE = re.compile(r"`(?P<name>[a-z][a-z0-9_]*)(?:=(?P<value>[^`]*))?`")
# Applied to the warnings that a result stores. The command line sets it while a command runs.
MESSAGE_FORMATTER: ContextVar[Callable[[str], str]] = ContextVar("message_formatter", default=str)


class LandlensError(Exception):
    """Base class of the errors that a user can correct.

    Parameters
    ----------
    message : str
        The cause and the remedy. Credentials in URLs are removed.
    parameter : str, optional
        The parameter concerned. Defaults to the first one that `message` names.
    """

    def __init__(self, message: str, *, parameter: str | None = None) -> None:
        super().__init__(remove_credentials(message))
        reference = PARAMETER_REFERENCE.search(message)
        self.parameter = parameter or (reference["name"] if reference else None)


class InputError(LandlensError):
    """An input or a parameter value is invalid."""


class RemoteReadError(InputError):
    """A server did not deliver an input. The run keeps its completed blocks and can resume."""


class OutputError(LandlensError):
    """The output cannot be written."""


class LandlensWarning(UserWarning):
    """An assumption or a limitation that affects a result."""


def emit_warnings(messages: Iterable[str]) -> None:
    """Issue each message as a `LandlensWarning`, attributed to the caller outside landlens."""
    frame: FrameType | None = sys._getframe()
    stack_level = 1
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] == "landlens":
        frame, stack_level = frame.f_back, stack_level + 1
    for message in messages:
        warnings.warn(message, LandlensWarning, stacklevel=stack_level)


def format_message(message: str) -> str:
    """Spell the parameters in `message` for the active interface: keywords or flags."""
    return MESSAGE_FORMATTER.get()(message)


def remove_credentials(text: str) -> str:
    """Remove the user, password and query from every URL in `text`."""
    return re.sub(r"(://|https?:/(?!/))(?:[^/\s]*@)?([^\s?#]*)(?:[?#]\S*)?", r"\1\2", text)


def format_list(names: Sequence[str], max_count: int = 12) -> str:
    """Join the first `max_count` names, followed by the number omitted."""
    suffix = f" and {len(names) - max_count:,} more" if len(names) > max_count else ""
    return ", ".join(names[:max_count]) + suffix


def require_extra(extra: str, module: str, purpose: str) -> None:
    """Raise `LandlensError` with the install command if `module`, part of `extra`, is missing."""
    if find_spec(module) is None:
        raise LandlensError(
            f"{purpose} needs the [{extra}] extra. "
            f'In the landlens source directory, run: pip install ".[{extra}]"'
        )
