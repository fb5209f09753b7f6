"""The result goes to standard output, and decides the exit code."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, NoReturn

if TYPE_CHECKING:
    from opik_gate.reports.outline import Outline

BLOCKED = 5
_DONE = ("ship", "captured", "exists", "would_capture", "accepted", "idle", "done", "validated")
EXIT_CODES = dict.fromkeys(_DONE, 0) | {"hold": 1, "needs_review": 3, "insufficient_evidence": 4}


def finish(
    result: Any,
    outline: "Callable[[Any], Outline]",
    format: str,
    **renderers: Callable[[Any], str],
) -> NoReturn:
    if format == "json":
        from opik_gate.reports.json_text import json_text

        sys.stdout.write(json_text(result))
    elif format in renderers:
        sys.stdout.write(renderers[format](result))
    else:
        from opik_gate.reports.terminal import show

        show(outline(result))
    delivered = getattr(result, "slack", None) != "failed"
    raise SystemExit(EXIT_CODES.get(result.status, BLOCKED) if delivered else BLOCKED)


@contextmanager
def or_blocked(format: str = "text") -> Iterator[None]:
    try:
        yield
    except Exception as error:
        from opik_gate.verifying.report import outline
        from opik_gate.verifying.result import blocked

        finish(blocked(error), outline, format)
