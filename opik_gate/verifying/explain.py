"""From the decision's verdict to a result: its lists, links and notes."""

from collections.abc import Iterator
from itertools import chain, zip_longest
from statistics import fmean

from opik_gate.decision.comparison import Comparison, Pair
from opik_gate.decision.history import is_main
from opik_gate.decision.items import Item, Reading
from opik_gate.decision.rows import ReviewItem, Row
from opik_gate.decision.runs import MODIFIED, NOT_PUSHED, Run, Suite
from opik_gate.decision.stats import sign_test
from opik_gate.decision.verdict import Verdict
from opik_gate.loading.comparability import edits_since
from opik_gate.opik_api.links import Links
from opik_gate.policy.load import LoadedPolicy
from opik_gate.policy.model import Waiver
from opik_gate.reports.outline import one_line
from opik_gate.text.wording import counted, sentences
from opik_gate.verifying import result as r
from opik_gate.verifying.cases import Cases, run_named
from opik_gate.verifying.differences import differences, policy_differences
from opik_gate.verifying.next_step import next_step, ways_out

JUDGE_SAMPLE_SIZE = 5
_WHY_THIS_BASELINE = {
    "accepted": "The baseline is the run that a person accepted.",
    "passed_gate": "The baseline is the last run that passed the gate.",
    "recorded_hold": "The baseline is from before main's last hold.",
    "run_before": "The baseline is the run before: none is on record as passed or accepted.",
}


def explain(verdict: Verdict, suite: Suite, policy: LoadedPolicy, links: Links) -> r.Result:
    c = verdict.comparison
    table, choice = c.table, c.table.choice
    edits = edits_since(c.baseline.reading, c.candidate.reading) | table.items.safety_edits
    before, after = c.pass_rates(c.compared) if c.compared else (None, None)
    regressions = c.safety_regressions + [pair for pair in c.regressions if not pair.safety]
    still_failing = [p for p in c.compared if not (p.passes or p.passed_before)]
    new = [pair for pair in c.pairs if pair.new and pair.id not in edits]
    fixes, losses = len(c.fixes), len(c.regressions)
    history = choice.history.runs + choice.history.since_branching
    cases = Cases(
        links,
        choice.baseline,
        choice.candidate,
        table.errors,
        table.items.failed_in_reruns,
        history,
        suite.plain,
    )
    waivers = [w for w in c.policy.waivers if w.item in c.candidate.reading.items]
    earlier, used = table.last_good or c.baseline, policy_used(policy)
    result = r.Result(
        status=verdict.status,
        policy=used,
        suite=r.SuiteUsed(suite.name, suite.id, choice.candidate.version),
        baseline=_summary(c.baseline.reading, before, links),
        baseline_reason=choice.reason,
        accepted=_accepted(c),
        candidate=_summary(c.candidate.reading, after, links),
        since=verdict.since,
        counts=_counts(c),
        differences=policy_differences(earlier.reading.run, used.values)
        + differences(earlier, c.candidate),
        differences_since=run_named(earlier.reading.run),
        criteria=[_criterion(name, row) for name, row in verdict.rows.items()],
        passed_gate=verdict.passed_gate,
        checkpoint=table.items.checkpoint,
        hold_of_main=verdict.hold_of_main,
        regressions=[cases.case(pair) for pair in regressions],
        fixes=[cases.case(pair) for pair in c.rated if pair.fixed],
        must_pass_failures=[cases.case(pair) for pair in c.must_pass_failures],
        still_failing=[cases.case(pair) for pair in still_failing],
        flaky=_flaky(c) if c.flakiness_observable else "not_evaluated",
        review_items=[_review_item(review_item, c, links) for review_item in verdict.review_items],
        judge_sample=[cases.with_outcome(pair) for pair in _judge_sample(c)],
        new_items=[cases.with_outcome(pair) for pair in new],
        changed_items=[r.ChangedItem(id_, change) for id_, change in sorted(edits.items())],
        waivers=[_waiver(waiver, c) for waiver in waivers],
        runs_left_out=choice.left_out,
        skipped_runs=choice.skipped,
        evidence=r.Evidence(len(c.compared), fixes, losses, sign_test(fixes, losses)),
        tools_not_run=_tools_not_run(c.candidate.reading),
        notes=list(_notes(c)),
        compare_url=links.runs(choice.baseline, choice.candidate),
        next_step="",
        ways_out=ways_out(verdict),
        passing=frozenset(pair.id for pair in c.pairs if pair.passes),
    )
    step = next_step(result, verdict, suite)
    result.next_step = f"{step.words}: {step.url}" if step.url else step.words
    result.linked_step = step if step.url else None
    return result


def without_baseline(
    reading: Reading, errors: dict[str, str], suite: Suite, policy: LoadedPolicy, links: Links
) -> r.Result:
    """A run's own results, failures first. The caller says why there is no verdict."""
    run, items = reading.run, sorted(reading.items.values(), key=lambda i: (i.passed, i.id))
    decided = [item.passed for item in items if item.decided]

    cases = Cases(links, run, run, errors)

    def outcome(item: Item) -> r.ShownOutcome:
        safety = policy.rules.is_safety(item.tags)
        pair = Pair(item, safety, flaky=item.passed_on_repeat)
        return cases.with_outcome(pair)

    return r.Result(
        status="insufficient_evidence",
        policy=policy_used(policy),
        suite=r.SuiteUsed(suite.name, suite.id, run.version),
        candidate=_summary(reading, fmean(decided) if decided else None, links),
        new_items=[outcome(item) for item in items],
        tools_not_run=_tools_not_run(reading),
        compare_url=links.runs(run),
        next_step="",
    )


def policy_used(policy: LoadedPolicy) -> r.PolicyUsed:
    values = policy.rules.model_dump(mode="json", exclude={"suites"})
    values["suites"] = policy.rules.model_dump(mode="json", exclude_unset=True).get("suites", {})
    if policy.path is None:
        return r.PolicyUsed("defaults", None, values)
    return r.PolicyUsed("file", str(policy.path), values)


def _notes(c: Comparison) -> Iterator[str]:
    choice, history = c.table.choice, c.table.choice.history
    if any(not c.policy.is_must_pass(pair.candidate.tags) for pair in c.must_pass_failures):
        yield "--must-pass holds only this verdict. To hold every later one, set must_pass_tags."
    if ignored := [pair.id for pair in c.pairs if pair.candidate.has_code_metric]:
        which = f"{counted(len(ignored), 'item')}, such as {ignored[0]},"
        yield f"{which} had a code_metric evaluator, which nothing runs. Word it as a check."
    if choice.reason == "named":
        held = choice.baseline.verdict and choice.baseline.verdict.status == "hold"
        if held and choice.history.as_given:
            yield "The baseline was itself held, so what it broke is not counted again here."
        return
    if choice.reason == "only_run":
        yield "Main has no other run, so this one is compared with itself."
        return
    if choice.baseline.id == choice.candidate.id:
        yield "A person accepted this run, so it is its own baseline."
        yield from _acceptance(choice.candidate)
        return
    yield _WHY_THIS_BASELINE[choice.reason]
    if history.accepted:
        yield from _acceptance(history.accepted)
    if later := len(history.since_branching):
        yield f"This code is behind main, so it is not held to fixes in {counted(later, 'run')}."
    if variant := choice.candidate.origin.variant:
        yield f"It is of the variant {one_line(variant, 60)}, which has a history of its own."
    if choice.reason != "accepted" and not is_main(choice.baseline, c.policy):
        yield f"No earlier run is of main_branch, so {choice.baseline.branch} is its own history."
    if (
        choice.candidate.modified
        and is_main(choice.candidate, c.policy)
        and not history.speaks_for_main
    ):
        if choice.candidate.config[MODIFIED] == NOT_PUSHED:
            yield "The candidate's commit was not pushed, so it is not added to main's history."
        else:
            yield "The candidate had uncommitted changes, so it is not added to main's history."
    elif "git_changes" in choice.candidate.config:
        yield "The candidate had uncommitted changes: see `git status`."
    if choice.candidate.commit is None:
        yield "The candidate's config names no commit (git_sha), so reruns look like new code."


def _tools_not_run(reading: Reading) -> list[str]:
    return sorted({name for trial in reading.trials for name in trial.replayed})


def _accepted(c: Comparison) -> r.Accepted | None:
    choice = c.table.choice
    run = choice.baseline if choice.reason == "accepted" else choice.history.accepted
    forgiven = any(pair.standing.accepted and pair.candidate.failing for pair in c.pairs)
    if run and run.acceptance and (forgiven or choice.reason == "accepted"):
        return r.Accepted(run.id, run.acceptance.at, run.acceptance.reason)
    return None


def _acceptance(run: Run) -> Iterator[str]:
    if run.acceptance and run.acceptance.reason:
        name, reason = one_line(run.name, 60), one_line(run.acceptance.reason, 300)
        yield f"{name} was accepted on {run.acceptance.at:%Y-%m-%d %H:%M} UTC: {reason}"


def _counts(c: Comparison) -> r.Counts:
    failing = [pair for pair in c.pairs if pair.candidate.failing]
    return r.Counts(len(failing), sum(p.regressed for p in failing), sum(p.safety for p in failing))


def _criterion(name: str, row: Row) -> r.Criterion:
    return r.Criterion(
        name=name,
        threshold=row.threshold,
        observed=row.observed,
        passed=row.passed is not False,
        evaluated=row.passed is not None,
        note=row.note,
        required=row.required,
        found=row.found,
    )


def _summary(reading: Reading, pass_rate: float | None, links: Links) -> r.RunSummary:
    run, items = reading.run, len(reading.items)
    return r.RunSummary(
        run.id, run.name, links.runs(run), items, pass_rate, run.created_at, run.commit
    )


def _review_item(review_item: ReviewItem, c: Comparison, links: Links) -> r.ShownReview:
    if review_item.item_id is None:
        return r.ShownReview(None, review_item.why, without_quote=review_item.why)
    id_, choice = review_item.item_id, c.table.choice
    item = c.candidate.reading.items.get(id_) or c.baseline.reading.items.get(id_)
    why, url = (
        sentences(review_item.why, review_item.quote),
        links.row(id_, choice.baseline, choice.candidate),
    )
    return r.ShownReview(id_, why, item and item.input, url, review_item.why)


def _flaky(c: Comparison) -> list[r.Flaky]:
    def tally(item: Item | None) -> str:
        return f"{item.count('passed')}/{len(item.trials)}" if item else "0/0"

    flaky = sorted((pair for pair in c.pairs if pair.flaky), key=lambda pair: not pair.regressed)
    return [r.Flaky(p.id, tally(p.before), tally(p.candidate)) for p in flaky]


def _judge_sample(c: Comparison) -> list[Pair]:
    """Failures and passes in turn: a judge can err either way."""
    if c.judge_validated:
        return []
    judged = [p for p in c.pairs if p.candidate.decided and not p.candidate.count("crashed")]
    judged = [pair for pair in judged if not pair.candidate.decided_by_code]
    failures = [pair for pair in judged if not pair.passes]
    in_turn = chain.from_iterable(zip_longest(failures, [p for p in judged if p.passes]))
    return [pair for pair in in_turn if pair][:JUDGE_SAMPLE_SIZE]


def _waiver(waiver: Waiver, c: Comparison) -> r.WaiverUsed:
    state: r.WaiverState = "active"
    if waiver.expires < c.today:
        state = "expired"
    elif not any(pair.waived for pair in c.pairs if pair.id == waiver.item):
        state = "refused_safety"
    return r.WaiverUsed(waiver.item, waiver.reason, waiver.owner, waiver.expires, state)
