"""The outline of one verdict."""

from collections import Counter
from functools import partial
from itertools import takewhile

from opik_gate.decision.items import CallShown
from opik_gate.decision.runs import SkippedRun
from opik_gate.reports.outline import Entry, Line, Mark, Outline, Section, one_line, sections
from opik_gate.text.wording import counted
from opik_gate.verifying.differences import difference_in_words
from opik_gate.verifying.result import (
    ChangedItem,
    Criterion,
    Difference,
    Flaky,
    Result,
    RunNamed,
    ShownItem,
    ShownOutcome,
    ShownReview,
    WaiverUsed,
)
from opik_gate.verifying.summary import headline, suite_name

_WAIVER_STATES = {
    "active": "waived until",
    "expired": "EXPIRED, waives nothing since",
    "refused_safety": "REFUSED, safety is never waived; was to end",
}
_MOST_GROUPS = 4


def mark(row: Criterion) -> Mark:
    if row.name == "evidence_strength":
        return "info"
    if not row.evaluated:
        return "skip"
    return "pass" if row.passed else "FAIL"


def outline(result: Result) -> Outline:
    title = headline(result)
    if result.suite:
        title = f"{suite_name(result)} {result.suite.version or ''}".strip() + f": {title}"
    link = None
    if result.compare_url:
        link = ("Compare" if result.baseline else "Open", result.compare_url)
    step, url = result.step
    return Outline(
        status=result.status,
        title=title,
        facts=_facts(result),
        columns=["", "Criterion", "Required", "Observed"],
        lines=[
            Line([mark(row), row.name, row.required, row.found], one_line(row.note, 400))
            for row in result.criteria
        ],
        sections=_sections(result),
        notes=_notes(result),
        link=link,
        next_step=step,
        next_url=url,
    )


def _facts(result: Result) -> list[str]:
    if result.reason:
        return [one_line(result.reason, 1000)]
    sides = {"Baseline: ": result.baseline, "Candidate:": result.candidate}
    runs = {side: run for side, run in sides.items() if run}
    facts = [
        f"{side} {one_line(run.name, 60)}, {run.created_at:%Y-%m-%d %H:%M} UTC, "
        f"{counted(run.items, 'item')}"
        for side, run in runs.items()
    ]
    return [*facts, f"Their ids: {', '.join(run.experiment_id for run in runs.values())}"]


def findings(result: Result) -> list[Section]:
    """What stops it from shipping."""
    since = one_line(result.differences_since.name, 60) if result.differences_since else ""
    return _regressions(result.regressions) + sections(
        ("Must pass, and did not", result.must_pass_failures, _case),
        (f"What changed since {since}", result.differences, _difference),
        ("To review", result.review_items, _review_item),
    )


def _sections(result: Result) -> list[Section]:
    judge_sample = result.judge_sample if result.status == "needs_review" else []
    shown = result.must_pass_failures
    return [
        *findings(result),
        *sections(
            ("Check these decisions of the judge", judge_sample, _case),
            ("Flaky", [] if isinstance(result.flaky, str) else result.flaky, _flaky),
            ("Fixed", result.fixes, _case),
            ("Waivers", result.waivers, _waiver),
            ("New items, not compared" if result.baseline else "Items", result.new_items, _case),
            ("Changed in the suite, not compared", result.changed_items, _changed),
            ("Still failing", [one for one in result.still_failing if one not in shown], _case),
            ("Skipped runs", result.skipped_runs, _skipped),
        ),
    ]


def _regressions(cases: list[ShownItem]) -> list[Section]:
    """Those that fail the same assertion stand together, since they likely have one cause."""
    judged = Counter(one.assertion for one in cases if one.candidate_output is not None)
    shared = {assertion for assertion, count in judged.most_common(_MOST_GROUPS) if count > 1}
    groups: dict[str, list[ShownItem]] = {}
    for one in cases:
        grouped = one.assertion in shared and one.candidate_output is not None
        groups.setdefault(one.assertion if grouped else "", []).append(one)
    found: list[Section] = []
    for assertion, group in groups.items():
        show = partial(_case, with_assertion=not assertion)
        [section] = sections(("More regressions" if found else "Regressions", group, show))
        if assertion:
            section.lead = f"Each fails: {_assertion(group[0])}"
        found.append(section)
    return found


def _case(one: ShownItem, with_assertion: bool = True) -> Entry:
    labels = {one.outcome: True} if isinstance(one, ShownOutcome) else {}
    labels |= {"safety": one.safety, "flaky": one.flaky}
    title = "".join(f"[{label}] " for label, applies in labels.items() if applies)
    before = one.baseline_output if one.baseline_output != one.candidate_output else None
    now = "Now, as before" if one.baseline_output and before is None else "Now"
    texts = {"Before": before, now: one.candidate_output, **_calls(one), "Reason": one.reason}
    details = [f"{name}: {one_line(text, 300)}" for name, text in texts.items() if text]
    if with_assertion and one.assertion:
        details.insert(0, f"Assertion: {_assertion(one)}")
    if one.last_passed:
        since = f", failing since {_run_named(one.failing_since)}" if one.failing_since else ""
        details.append(f"Last passed in {_run_named(one.last_passed)}{since}")
    return Entry(title + _item_name(one), details, one.url)


def _calls(one: ShownItem) -> dict[str, str]:
    """From the first that differs, since a line holds only a few."""
    before, now = one.baseline_tool_calls, one.candidate_tool_calls
    if one.candidate_output is None or one.baseline_output is None or before == now:
        return {"Calls": _in_words(now)} if now else {}
    same = len(list(takewhile(lambda pair: pair[0] == pair[1], zip(before, now, strict=False))))
    lead = "…; " if same else ""
    sides = {"Calls before": before[same:], "Calls now": now[same:]}
    return {name: lead + (_in_words(calls) or "none") for name, calls in sides.items()}


def _in_words(calls: list[CallShown]) -> str:
    return "; ".join(f"{call.name} {call.arguments} → {call.result}" for call in calls)


def _assertion(one: ShownItem) -> str:
    by = {"code": " (decided by code)", "model": " (decided by a model)", None: ""}
    return one_line(one.assertion, 300) + by[one.decided_by]


def _review_item(item: ShownReview) -> Entry:
    why = one_line(item.why, 600)
    if item.dataset_item_id is None:
        return Entry(why)
    return Entry(_item_name(item), [why], item.url)


def _item_name(one: ShownItem | ShownReview) -> str:
    shown = one_line(one.input) if one.input is not None else ""
    return shown or f"item {one.dataset_item_id}"


def _notes(result: Result) -> list[str]:
    notes = list(result.notes)
    if result.tools_not_run:
        names = one_line(", ".join(result.tools_not_run), 300)
        notes.append(f"Tools that were stubbed, and did not run: {names}.")
    if result.recorded:
        notes.append("The verdict is recorded on the run in Opik.")
    if result.policy:
        source = result.policy.path or "the defaults; `opik-gate init` writes them down."
        notes.append(f"Policy: {source}")
    return notes + result.ways_out


def _run_named(run: RunNamed) -> str:
    name, commit = one_line(run.name, 60), one_line(run.commit or "", 60)[:12]
    return f"{name} (commit {commit})" if commit else name


def _difference(one: Difference) -> Entry:
    return Entry(difference_in_words(one))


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
