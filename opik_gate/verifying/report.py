"""The outline of one verdict."""

from opik_gate.decision.verdict import GATES
from opik_gate.reports.outline import Entry, Line, Mark, Outline, one_line, sections
from opik_gate.verifying.result import (
    Case,
    CaseOutcome,
    ChangedItem,
    Criterion,
    Flaky,
    Result,
    ReviewItem,
    RunNamed,
    RunSummary,
    SkippedRun,
    WaiverUsed,
)
from opik_gate.wording import counted

_WAIVER_STATES = {
    "active": "waived until",
    "expired": "EXPIRED, waives nothing since",
    "refused_safety": "REFUSED, safety is never waived; was to end",
    "not_in_suite": "not in this suite; ends",
}


def mark(row: Criterion) -> Mark:
    if row.name == "evidence_strength":
        return "info"
    return "skip" if not row.evaluated else "pass" if row.passed else "FAIL"


def suite_name(result: Result) -> str:
    return one_line(result.suite.name, 80) if result.suite else ""


def summary(result: Result) -> str:
    """Why the verdict is what it is, and what it leaves failing, in a few words."""
    if result.candidate and not result.baseline:
        passed = sum(item.outcome == "passed" for item in result.new_items)
        first = (
            "first run, nothing to compare; " if result.status == "insufficient_evidence" else ""
        )
        return f"{first}{passed:,} of {counted(result.candidate.items, 'item')} passed"
    parts = [_cause(result)]
    if result.fixes:
        parts.append(f"{len(result.fixes):,} fixed")
    if result.candidate and result.failing_as_before:
        parts.append(f"{result.failing_as_before:,} of {result.candidate.items:,} still failing")
    return "; ".join(parts)


def _cause(result: Result) -> str:
    if result.status == "hold":
        return f"{', '.join(name for name in result.failed if name in GATES)} failed"
    if result.status == "insufficient_evidence" and result.evidence:
        return f"only {counted(result.evidence.items, 'compared item')}"
    if result.status == "needs_review":
        count = len(result.review_items)
        return f"{counted(count, 'thing')} to review" if count else "the judge is not validated"
    return "no gate failed" if result.status == "ship" else "no verdict"


def outline(result: Result, case_text: bool = True) -> Outline:
    """Without `case_text`, it holds no inputs and no judge's reasons: they quote customers."""

    def name_of(one: Case | ReviewItem) -> str:
        shown = case_text and one.input is not None and one_line(one.input)
        return shown or f"item {one.dataset_item_id}"

    def case(one: Case, label: str = "") -> Entry:
        labels = [label, "safety" * one.safety, "flaky" * one.flaky]
        title = "".join(f"[{x}] " for x in labels if x) + name_of(one)
        details = [f"Assertion: {one_line(one.assertion, 300)}"] if one.assertion else []
        if case_text and one.reason:
            details.append(f"Reason: {one_line(one.reason, 300)}")
        if one.last_passed:
            since = f", failing since {_run_named(one.failing_since)}" if one.failing_since else ""
            details.append(f"Last passed in {_run_named(one.last_passed)}{since}")
        return Entry(title, details, one.trace_url)

    def decision(one: CaseOutcome) -> Entry:
        return case(one, one.outcome)

    def review(item: ReviewItem) -> Entry:
        why = item.why if case_text else item.why.removesuffix(item.quote)
        if item.dataset_item_id is None:
            return Entry(one_line(why, 600))
        return Entry(name_of(item), [one_line(why, 600)], item.trace_url)

    step, _, url = result.next_step.rpartition(" ")
    ours = result.compare_url and url.split("/")[:4] == result.compare_url.split("/")[:4]
    name = suite_name(result)
    version = f" {result.suite.version}" if result.suite and result.suite.version else ""
    return Outline(
        status=result.status,
        title=f"{name}{version}: {summary(result)}" if name else summary(result),
        facts=[one_line(result.reason, 1000)] if result.reason else _runs(result),
        columns=["", "Criterion", "Required", "Observed"],
        lines=[
            Line([mark(row), row.name, row.required, row.found], one_line(row.note, 400))
            for row in result.criteria
        ],
        sections=sections(
            ("Regressions", result.regressions, case),
            ("Must pass, and did not", result.must_pass_failures, case),
            ("To review", result.review_items, review),
            ("Check these decisions of the judge", _sample(result), decision),
            ("Flaky", [] if isinstance(result.flaky, str) else result.flaky, _flaky),
            ("Fixed", result.fixes, case),
            ("Waivers", result.waivers, _waiver),
            ("New items, not compared" if result.baseline else "Items", result.new_items, decision),
            ("Changed in the suite, not compared", result.changed_items, _changed),
            ("Still failing", result.still_failing, case),
            ("Skipped runs", result.skipped_runs, _skipped),
        ),
        notes=[*result.notes, *["Recorded on the candidate."] * result.recorded, *_policy(result)],
        link=("Compare" if result.baseline else "Open", result.compare_url)
        if result.compare_url
        else None,
        next_step=step if ours else result.next_step,
        next_url=url if ours else None,
    )


def _sample(result: Result) -> list[CaseOutcome]:
    return result.judge_sample if result.status == "needs_review" else []


def _runs(result: Result) -> list[str]:
    def describe(side: str, run: RunSummary) -> str:
        made = f"{run.created_at:%Y-%m-%d %H:%M} UTC"
        return f"{side} {one_line(run.name, 60)}, {made}, {counted(run.items, 'item')}"

    sides = {"Baseline: ": result.baseline, "Candidate:": result.candidate}
    return [describe(side, run) for side, run in sides.items() if run]


def _policy(result: Result) -> list[str]:
    if result.policy is None:
        return []
    return [f"Policy: {result.policy.path or 'the defaults; `opik-gate init` writes them down.'}"]


def _run_named(run: RunNamed) -> str:
    name, commit = one_line(run.name, 60), one_line(run.commit or "", 60)[:12]
    return f"{name} (commit {commit})" if commit else name


def _changed(item: ChangedItem) -> Entry:
    how = "removed" if item.change == "removed" else f"its {item.change} changed"
    return Entry(f"Item {item.dataset_item_id}: {how}")


def _flaky(item: Flaky) -> Entry:
    return Entry(
        f"Item {item.dataset_item_id}: passed {item.baseline_runs}, then {item.candidate_runs}"
    )


def _waiver(waiver: WaiverUsed) -> Entry:
    title = f"Item {waiver.dataset_item_id}: {_WAIVER_STATES[waiver.state]} {waiver.expires}"
    return Entry(one_line(title), [one_line(f"{waiver.owner}: {waiver.reason}", 300)])


def _skipped(run: SkippedRun) -> Entry:
    return Entry(f"{one_line(run.name, 60)}: {run.why}")
