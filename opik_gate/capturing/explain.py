"""From the cases and their stored items to a result."""

import shlex
from typing import Any

from msgspec import to_builtins
from msgspec.structs import asdict, replace

from opik_gate.capturing.case import Batch, Case
from opik_gate.capturing.item import not_applied
from opik_gate.capturing.result import Capture, CapturedItem, CapturedSuite, CaseResult
from opik_gate.errors import Blocked
from opik_gate.judging.answer import recorded_calls
from opik_gate.opik_api import wire
from opik_gate.opik_api.trials import source_trace_of, tags_of
from opik_gate.text.wording import counted

_TELLS_MOST_FIRST = ("blocked", "would_capture", "captured", "updated", "exists")


def explain(batch: Batch, version: str | None, stored: list[wire.WholeItem]) -> Capture:
    """`stored` has an item for each open case, in their order."""
    in_turn = iter(stored)
    results = [
        _result(batch, case, case.existing if case.ended else next(in_turn), version)
        for case in batch.cases
    ]
    suite = CapturedSuite(batch.suite_name, batch.project.name, version)
    if not batch.request.many:
        only = replace(results[0], notes=results[0].notes + batch.notes)
        return Capture(**asdict(only), suite=suite, results=results)
    statuses = [result.status for result in results]
    status: Any = next(
        (one for one in _TELLS_MOST_FIRST if one in statuses), "exists" if results else "idle"
    )
    failed = statuses.count("blocked")
    return Capture(
        status=status,
        suite=suite,
        results=results,
        url=batch.opik.links.suite(batch.suite) if batch.suite else None,
        notes=batch.notes,
        reason=f"{counted(failed, 'trace')} could not be captured." if failed else None,
        next_step=_next_step(batch, status, version, None),
    )


def _result(
    batch: Batch, case: Case, item: wire.WholeItem | None, version: str | None
) -> CaseResult:
    result = CaseResult(
        status="skipped",
        named=case.named,
        trace_id=case.trace_id,
        notes=list(case.notes),
        next_step="",
    )
    if isinstance(case.ended, Blocked):
        result.status = "blocked"
        result.reason, result.next_step = case.ended.with_quote, case.ended.next_step
    if result.status == "blocked" or item is None:
        return result

    test = case.test
    if test is None or test.assertions != item.assertions:  # or another capture got there first
        result.status = "exists"
        result.notes += not_applied(batch.request, item)
    else:
        result.status, result.proof = _written(batch, case), test.proof
        drafted = "The model drafted the input." if test.input_drafted else ""
        result.notes += filter(None, [test.proof_note, drafted])
    result.item = _captured_item(item)
    result.url = batch.opik.links.item(batch.suite, item.id) if batch.suite and item.id else None
    result.next_step = _next_step(batch, result.status, version, item.id)
    return result


def _written(batch: Batch, case: Case) -> Any:
    if case.ended:
        return "exists"
    if batch.request.dry_run:
        return "would_capture"
    return "updated" if case.existing else "captured"


def _captured_item(item: wire.WholeItem) -> CapturedItem:
    return CapturedItem(
        id=item.id or None,
        source_trace_id=source_trace_of(item),
        input=item.data.get("input", item.data),
        history=item.history or [],
        tool_calls=to_builtins(recorded_calls(item.data)),
        assertions=item.assertions,
        expected_output=item.data.get("expected_output"),
        tags=sorted(tags_of(item)),
        entrypoint=item.entrypoint or None,
    )


def _next_step(batch: Batch, status: str, version: str | None, item_id: str | None) -> str:
    if status == "blocked":
        return "Capture the blocked ones singly, as each one's step says."
    if status == "idle":
        return "Widen the selection, or name another project with --project."
    if status == "would_capture":
        return "Run it again without --dry-run."
    run = f"opik-gate run {shlex.quote(batch.suite_name)}"
    if batch.request.guard:
        return f"Run the suite, so that the guard has a result to be held to: `{run}`."
    fix = f"the application, then `{run}{f' --must-pass {item_id}' if item_id else ''}`."
    needs_a_baseline = version == "v1" or batch.policy.rules.suite_growth == "block"
    if status != "exists" and needs_a_baseline:
        return f"Run the unfixed code as the baseline: `{run}`. Next fix {fix}"
    return f"Fix {fix}"
