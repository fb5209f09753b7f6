"""A verdict in a line."""

from opik_gate.decision.runs import names_a_commit
from opik_gate.decision.verdict import GATES
from opik_gate.reports.outline import one_line
from opik_gate.text.wording import counted
from opik_gate.verifying.differences import difference_in_words, without_config_values
from opik_gate.verifying.result import Counts, Criterion, Result


def suite_name(result: Result) -> str:
    return one_line(result.suite.name, 80) if result.suite else ""


def headline(result: Result) -> str:
    """Why the verdict is what it is, and what it leaves failing."""
    if result.candidate and not result.baseline:
        passed = sum(item.outcome == "passed" for item in result.new_items)
        tally = f"{passed:,} of {counted(result.candidate.items, 'item')} passed"
        first_run = result.status == "insufficient_evidence"
        return f"first run, nothing to compare; {tally}" if first_run else tally
    parts = [cause(result)]
    if result.fixes:
        parts.append(f"{len(result.fixes):,} fixed")
    if result.candidate and result.failing_as_before:
        parts.append(f"{result.failing_as_before:,} of {result.candidate.items:,} still failing")
    return "; ".join(parts)


def cause(result: Result) -> str:
    """By the criteria's names, for a report that goes on to show them."""
    if result.status == "hold":
        gates = [name for name in result.failed if name in GATES]
        names = (_safety_or_must_pass(result) if name == "safety" else name for name in gates)
        return f"{', '.join(names)} failed"
    if result.status == "insufficient_evidence" and result.evidence:
        return f"only {counted(result.evidence.items, 'compared item')}"
    if result.status == "needs_review":
        count = len(result.review_items)
        return f"{counted(count, 'thing')} to review" if count else "the judge is not validated"
    return "no gate failed" if result.status == "ship" else "no verdict"


def why(result: Result) -> str:
    """With its figures, for a table of many verdicts. It quotes nothing from a trace."""
    waived = sum(waiver.state == "active" for waiver in result.waivers)
    parts = [_why(result), counted(waived, "waiver") if waived else ""]
    if result.status == "ship":
        parts += _why_it_ships(result)
    if result.runs_left_out:
        parts.append(f"{counted(result.runs_left_out, 'newer run')} left out of main")
    return "; ".join(filter(None, parts))


def what_broke_it(result: Result) -> str:
    """For a hold: commits, or something that changed behind the same commit."""
    if result.status != "hold" or not (result.baseline and result.candidate):
        return ""
    spans = {
        (one.last_passed.commit, one.failing_since.commit)
        for one in result.regressions
        if one.last_passed and one.failing_since
    } or {(result.baseline.commit, result.candidate.commit)}
    known = sorted((good[:8], bad[:8]) for good, bad in spans if good and bad)
    parts = [f"fails since the commits {good}..{bad}" for good, bad in known if good != bad][:2]
    same = [good for good, bad in known if good == bad]
    parts += [f"the same commit, {good}, and it now fails" for good in same[:1]]
    changes = (one for one in result.differences if not names_a_commit(one.name))
    named = [difference_in_words(without_config_values(one)) for one in changes][:2]
    return "; ".join(parts) + (f" ({', '.join(named)})" if parts and named else "")


def _why_it_ships(result: Result) -> list[str]:
    """Or a hold would turn into a ship with the same failures, and no word of why."""
    parts = []
    if accepted := result.accepted:
        reason = f": {one_line(accepted.reason, 80)}" if accepted.reason else ""
        parts.append(f"accepted on {accepted.at:%Y-%m-%d}{reason}")
    if keys := [one.name for one in result.differences if one.kind == "policy"]:
        parts.append(f"the policy changed ({one_line(', '.join(keys), 60)})")
    return parts


def _why(result: Result) -> str:
    if result.without_quote:
        return result.without_quote
    if not result.baseline:
        return headline(result)
    if result.status == "hold":
        failed = (row for row in result.criteria if not row.passed and row.name in GATES)
        return "; ".join(_in_words(row, result) for row in failed)
    if result.status == "ship":
        return ""
    if result.status == "needs_review" and len(result.review_items) == 1:
        [item] = result.review_items
        about = "One item: " if item.dataset_item_id else ""
        return about + item.without_quote
    return cause(result)


def failing(counts: Counts) -> str:
    if not counts.failing:
        return "none failing"
    among_them = f"{counts.newly_failing:,} newly, {counts.failing_safety:,} safety"
    return f"{counts.failing:,} failing ({among_them})"


def _safety_or_must_pass(result: Result) -> str:
    """One criterion covers both, and the user may never have tagged anything `safety`."""
    unsafe = any(case.safety for case in result.regressions + result.must_pass_failures)
    return "safety" if unsafe else "must-pass"


def _in_words(row: Criterion, result: Result) -> str:
    if row.name == "regressions":
        return counted(row.observed, "regression")
    if row.name == "safety":
        return counted(row.observed, f"{_safety_or_must_pass(result)} item") + " failing"
    names = {"latency": "p90 latency", "cost": "mean cost", "subgroups": "subgroups:"}
    return f"{names.get(row.name, row.name.replace('_', ' '))} {row.found}"
