"""The result goes to standard output, and decides the exit code."""

import logging
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from typing import TYPE_CHECKING, Any, NoReturn

if TYPE_CHECKING:
    from opik_gate.reports.outline import Outline

BLOCKED = 5
_CAPTURED = ("captured", "updated", "exists", "would_capture")
_DONE = ("ship", "accepted", "waived", "idle", "done", "validated", "ok", *_CAPTURED)
EXIT_CODES = dict.fromkeys(_DONE, 0) | {"hold": 1, "needs_review": 3, "insufficient_evidence": 4}


def finish(
    result: Any,
    outline: "Callable[[Any], Outline]",
    format: str,
    **renderers: Callable[[Any], str],
) -> NoReturn:
    if format == "json":
        from opik_gate.reports.json_text import json_text

        write(json_text(result))
    elif format in renderers:
        write(renderers[format](result))
    else:
        from opik_gate.reports.terminal import terminal_text

        write(terminal_text(outline(result)))
    delivered = getattr(result, "slack", None) != "failed"
    raise SystemExit(EXIT_CODES.get(result.status, BLOCKED) if delivered else BLOCKED)


def write(text: str) -> None:
    """Left alone, Python exits 1 on a closed pipe or a full disk, and 1 means `hold`."""
    try:
        sys.stdout.write(text)
        sys.stdout.flush()
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # for the flush at exit
        if not isinstance(error, BrokenPipeError):  # a reader such as `head` has all it wants
            logging.getLogger("opik_gate").error("The result was not written: %s", error.strerror)
            raise SystemExit(BLOCKED) from None


@contextmanager
def or_blocked(format: str = "text") -> Iterator[None]:
    try:
        yield
    except Exception as error:
        from opik_gate.verifying.report import outline
        from opik_gate.verifying.result import blocked

        if format == "html":  # the page must say so, and so must the terminal
            from opik_gate.reports.html import render

            write(render("reports/blocked.html", outline=outline(blocked(error))))
        with redirect_stdout(sys.stderr if format == "html" else sys.stdout):
            finish(blocked(error), outline, format)
