"""The traces that a selection matches: by score, error, tag, annotation queue and age."""

import re
from datetime import UTC, datetime, timedelta
from urllib.parse import quote

from opik_gate.capturing.case import Case
from opik_gate.capturing.request import MOST_CASES, CaptureRequest
from opik_gate.errors import Blocked, NoSuchName, nearest
from opik_gate.opik_api import traces, wire
from opik_gate.opik_api.client import Opik
from opik_gate.opik_api.pages import equals, read_list
from opik_gate.policy.values import as_day
from opik_gate.text.addresses import as_id

_SCORE = re.compile(r"\s*(\S.*?)\s*(<=|>=|<|>|==?)\s*(-?(?:\d+\.?\d*|\.\d+))\s*", re.ASCII)
_UNITS = {"m": "minutes", "h": "hours", "d": "days", "w": "weeks"}


def select(
    opik: Opik, request: CaptureRequest, project: wire.Named
) -> tuple[list[Case], list[str]]:
    """The newest matches, and notes for the report. A thread is matched if no trace is."""
    if not 1 <= request.limit <= MOST_CASES:
        raise Blocked(f"--limit is from 1 to {MOST_CASES:,}.", "Capture them in several goes.")
    scores = [_score_filter(text) for text in request.scores]
    # Opik decodes a tag once more than it should.
    filters = scores + [equals("tags", quote(tag.strip())) for tag in request.trace_tags]
    window = {"from_time": _start(request.since)} if request.since else {}
    queue = _queue(opik, request.queue.strip(), project) if request.queue else None
    if queue:
        filters.append({"field": "annotation_queue_ids", "operator": "contains", "value": queue.id})
    if request.errors:
        filters.append({"field": "error_info", "operator": "is_not_empty", "value": ""})

    found, total = traces.newest_traces(opik, project.id, filters, request.limit, **window)
    cases = [Case(named=trace.id, trace=trace) for trace in found]
    unknown = [] if cases else _unknown_scores(opik, project, [one["key"] for one in scores])
    if (unknown or (queue and queue.scope == "thread")) and not request.errors:
        threads, total = traces.newest_threads(opik, project.id, filters, request.limit, **window)
        cases = [Case(named=thread.id, thread=thread) for thread in threads]
    if unknown and not cases:
        raise unknown[0]
    if total > request.limit:
        return cases, [f"{total:,} match; these are the newest. Raise --limit for more."]
    return cases, [] if cases else [f"No trace of '{project.name}' matches."]


def _score_filter(text: str) -> dict[str, str]:
    if not (parts := _SCORE.fullmatch(text)):
        raise Blocked(
            f"'{text}' is not a condition on a score.",
            "Write it as 'helpfulness<0.5', in quotes, with <, <=, =, >= or >.",
        )
    name, operator, value = parts.groups()
    return {
        "field": "feedback_scores",
        "key": name,
        "operator": operator.replace("==", "="),
        "value": value,
    }


def _unknown_scores(opik: Opik, project: wire.Named, names: list[str]) -> list[Blocked]:
    """Opik answers a misspelt name with no rows and no error."""
    known = traces.score_names(opik, project.id) if names else []
    return [
        NoSuchName(
            f"No trace of '{project.name}' has the score '{name}', and no thread matches it.",
            f"Name another; the nearest: {', '.join(nearest(name, known)) or 'it has none'}.",
        )
        for name in names
        if name.casefold() not in map(str.casefold, known)
    ]


def _start(since: str) -> str:
    try:
        if age := re.fullmatch(
            r"(\d{1,4}) ?([mhdw])(?:in|inutes?|ours?|ays?|eeks?)?", since.strip()
        ):
            start = datetime.now(UTC) - timedelta(**{_UNITS[age[2]]: int(age[1])})
            return f"{max(start, datetime.fromtimestamp(0, UTC)):%Y-%m-%dT%H:%M:%SZ}"
        return f"{as_day(since)}T00:00:00Z"
    except ValueError:
        raise Blocked(
            f"--since cannot be '{since}'.", "Write it as 90m, 12h, 7d, 2w or 2030-12-31."
        ) from None


def _queue(opik: Opik, text: str, project: wire.Named) -> wire.Queue:
    queues = read_list(
        opik, "annotation-queues", wire.Queue, filters=[equals("project_id", project.id)]
    )
    named = [q for q in queues if q.name.casefold() == text.casefold() or q.id == as_id(text)]
    if not named:
        names = ", ".join(nearest(text, (queue.name for queue in queues))) or "it has none"
        raise NoSuchName(
            f"'{project.name}' has no annotation queue '{text}'.", f"The nearest: {names}."
        )
    filled = [queue for queue in named if queue.items_count] or named[:1]
    if filled[1:]:
        ids = ", ".join(f"{queue.id} (of {queue.scope}s)" for queue in filled)
        raise Blocked(f"Several queues are named '{text}'.", f"Give --queue an id: {ids}.")
    return filled[0]
