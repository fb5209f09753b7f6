"""The trace behind a failure that was described in words, if there clearly is one."""

import msgspec
from msgspec.structs import replace

from opik_gate.capturing.case import Batch, Case
from opik_gate.capturing.inputs import given_input
from opik_gate.capturing.ranking import Match, clearly_wins, rank, worst_last
from opik_gate.capturing.request import quoted_prompt
from opik_gate.errors import Blocked
from opik_gate.opik_api import wire
from opik_gate.opik_api.items import item_of_trace
from opik_gate.opik_api.traces import get_trace
from opik_gate.reports.outline import one_line
from opik_gate.text.chat import texts_in

_NEAREST = 3


def with_its_trace(batch: Batch, case: Case, recent: list[wire.Trace]) -> Case:
    given = batch.request.input
    if prompt := given_input(given) if given.strip() else quoted_prompt(case.description):
        asked = [trace for trace in recent if _was_asked(trace, prompt)]
        if not asked:
            return case.noting(f"No recent trace of '{batch.project.name}' has that input.")
        matches = rank(case.description, asked)
        trace = matches[0].trace if matches else max(asked, key=worst_last)
        return _taking(batch, case, trace, "it has that input")
    if not (matches := rank(case.description, recent)):
        return case.noting(f"No recent trace of '{batch.project.name}' matches.")
    if not clearly_wins(matches):
        raise _choose("No trace clearly matches the description.", matches)
    case = _taking(batch, case, matches[0].trace, matches[0].why)
    # Shared words do not show that this is the failure which that item already tests.
    if case.existing and not _was_described_so(case.existing, case.description):
        raise _choose("The best match is captured already, perhaps for another failure.", matches)
    return case


def _taking(batch: Batch, case: Case, trace: wire.Trace, why: str) -> Case:
    if not (whole := get_trace(batch.opik, trace.id)):
        raise Blocked(f"The trace {trace.id} has just been deleted.", "Run it again.")
    existing = item_of_trace(batch.opik, batch.suite, trace.id) if batch.suite else None
    return replace(case, trace=whole, existing=existing).noting(f"Took trace {trace.id}: {why}.")


def _was_asked(trace: wire.Trace, prompt: object) -> bool:
    def plain(value: object) -> set[str]:
        return {" ".join(text.casefold().split()).strip(" .?!。？！") for text in texts_in(value)}

    return plain(prompt) <= plain(msgspec.json.decode(trace.input))


def _was_described_so(item: wire.WholeItem, description: str) -> bool:
    words = " ".join(description.casefold().split())[:300].rstrip(".")
    return f": {words}. " in (item.description or "").casefold()


def _choose(reason: str, matches: list[Match]) -> Blocked:
    nearest = (
        f"{match.trace.id} (“{one_line(msgspec.json.decode(match.trace.input), 60)}”; {match.why})"
        for match in matches[:_NEAREST]
    )
    return Blocked(
        f"{reason} The nearest: {', '.join(nearest)}.",
        "Capture one by its id, or give the prompt with --input to capture without a trace.",
    )
