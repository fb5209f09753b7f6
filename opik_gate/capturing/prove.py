"""Get each case's assertions, and show that its bad output fails them, or a guard's passes."""

import logging
import sys
from contextlib import closing, redirect_stdout
from itertools import count
from typing import Any, Literal

import msgspec
from msgspec import Raw
from msgspec.structs import replace

from opik_gate.capturing.assertions import check_assertions
from opik_gate.capturing.case import Batch, Case, Test, for_each
from opik_gate.capturing.drafts import Draft, draft
from opik_gate.capturing.inputs import answer_in, tool_calls_of
from opik_gate.errors import Blocked
from opik_gate.judging.answer import Answer, Ruling, tool_key
from opik_gate.judging.checks import as_check, exact_assertion, notes_on_wording
from opik_gate.judging.judge import Judge
from opik_gate.judging.own_checks import load_own_checks, own_checks_of, run_own_checks
from opik_gate.judging.rules import Calls
from opik_gate.judging.tool_calls import traced_tools
from opik_gate.opik_api.trials import tags_of
from opik_gate.text.tags import parse_tags
from opik_gate.users_code import MainThread, Worker, marked

log = logging.getLogger(__name__)

REDRAFTS = 2
_AT_ONCE = 16
_SAY_WHAT = "Say what the output should have been, with --expected or --assert."


def draft_and_prove(batch: Batch) -> Batch:
    total, done = len(batch.open_cases), count(1)

    def one(case: Case) -> Case:
        try:
            test = _proven(batch, case, _unproven(batch, case))
            return replace(case, test=test, notes=case.notes + notes_on_wording(test.assertions))
        finally:
            if (number := next(done)) % 10 == 0 or number == total > 1:
                log.info("Drafting and proving: %d of %d", number, total)

    held = (a for case in batch.open_cases if case.existing for a in case.existing.assertions)
    asked = batch.request.assertions or [batch.request.expected, *held]
    if not own_checks_of(asked, batch.policy.rules.checks):
        return replace(batch, cases=for_each(batch.request, batch.cases, one, _AT_ONCE))
    with marked(), redirect_stdout(sys.stderr):  # the user's code runs, so keep to this thread
        return replace(batch, cases=for_each(batch.request, batch.cases, one, threads=1))


def _unproven(batch: Batch, case: Case) -> Test:
    model = batch.model
    if case.input is None and model.missing_key:
        raise _no_input(f", and {model.missing_key} is not set to draft one")
    assertions, origin = _assertions_asked_for(batch, case)
    if case.input is not None and origin == "given":
        return Test(case.input, assertions, origin)
    made = _draft(batch, case, {}) if origin == "drafted" else draft(model, _facts(batch, case, {}))
    if case.input is None and not made.input.strip():
        raise _no_input(", and the model could not draft one")
    given = case.input or Raw(msgspec.json.encode(made.input))
    return Test(given, assertions or made.assertions, origin, made.failure, case.input is None)


def _assertions_asked_for(
    batch: Batch, case: Case
) -> tuple[list[str], Literal["given", "drafted"]]:
    request, expected = batch.request, batch.request.expected.strip()
    if request.assertions:
        return list(dict.fromkeys(request.assertions)), "given"
    if request.expected_output and not expected:
        return [exact_assertion(request.expected_output)], "given"
    if case.existing and case.existing.assertions and not expected:
        return case.existing.assertions, "given"
    if not (missing_key := batch.model.missing_key):
        return [], "drafted"
    if not expected:
        why = f"There is no way to tell what was wrong: {missing_key} is not set for a draft."
        raise Blocked(why, _SAY_WHAT)
    check_assertions([expected])
    return [expected], "given"


def _proven(batch: Batch, case: Case, test: Test) -> Test:
    answer = None if batch.request.no_proof else answer_in(case, batch.policy.rules.app_answer)
    if answer is None:
        why = "--no-proof was given" if batch.request.no_proof else "there is no output to judge"
        return replace(test, proof_note=f"Unproven: {why}.")
    guard = case.is_guard(batch.request)
    output, did = ("good output", "fails") if guard else ("bad output", "passes")
    rejected: dict[str, str] = {}
    for redrafts_left in range(REDRAFTS if test.origin == "drafted" else 0, -1, -1):
        rulings = _rulings(batch, case, test, answer)
        if not (wrong := {a: r.reason for a, r in rulings.items() if r.passed == (not guard)}):
            return _with_proof(test, rulings, guard)
        rejected |= {text: f"The {output} {did} it: {why}" for text, why in wrong.items()}
        if redrafts_left:
            test = replace(test, assertions=_draft(batch, case, rejected).assertions)
    assertion, reason = next(iter(wrong.items()))
    reason = reason if as_check(assertion) else f"The judge said: {reason}"
    if guard:
        step = "Give an assertion that this output passes, or leave out --guard."
        raise Blocked(f"The good output fails '{assertion}'. {reason}", step)
    raise Blocked(
        f"The bad output passes '{assertion}', so it would never catch this failure. {reason}",
        "Give an assertion that this output fails, with --assert. If the trace is a good one that "
        "must stay so, add --guard.",
    )


def _rulings(batch: Batch, case: Case, test: Test, answer: Answer) -> dict[str, Ruling]:
    policy, model, given = batch.policy.rules, batch.model, msgspec.json.decode(test.input)
    functions = load_own_checks(own_checks_of(test.assertions, policy.checks))
    kind = MainThread if MainThread.is_free() else Worker
    with closing(kind(policy.app_timeout_seconds)) as worker:
        own = run_own_checks(functions, given, answer, worker)
    tags = parse_tags(batch.request.tags).union(tags_of(case.existing) if case.existing else ())
    called = {tool_key(call.name) for call in answer.tool_calls}
    checks = (check for check in map(as_check, test.assertions) if isinstance(check, Calls))
    unseen = any(check.negated and tool_key(check.tool) not in called for check in checks)
    judge = Judge(
        model, traced_tools(batch.opik, case.trace.project_id) if case.trace and unseen else set()
    )
    judgement = judge.decide(test.assertions, given, answer, own, policy.is_safety(tags))
    if judgement.model_error and not model.missing_key:
        raise Blocked(
            f"The model {model.name} failed to judge the output: {judgement.model_error}",
            "Check the model's name and its provider's key, or skip the proof with --no-proof.",
        )
    return judgement.rulings


def _with_proof(test: Test, rulings: dict[str, Ruling], guard: bool) -> Test:
    """No assertion went the wrong way, but some may be undecided."""
    undecided = [ruling.reason for ruling in rulings.values() if ruling.passed is None]
    if len(undecided) == len(rulings) or (guard and undecided):
        return replace(test, proof_note=f"Unproven: {undecided[0]}")
    note = f"One assertion is unproven: {undecided[0]}" if undecided else ""
    return replace(test, proof="passes_on_trace" if guard else "fails_on_trace", proof_note=note)


def _draft(batch: Batch, case: Case, rejected: dict[str, str]) -> Draft:
    redrafts_left = REDRAFTS
    while True:
        made = draft(batch.model, _facts(batch, case, rejected))
        if not made.assertions:
            raise Blocked("The model cannot tell what was wrong with the output.", _SAY_WHAT)
        try:
            check_assertions(made.assertions)
            own_checks_of(made.assertions, {})  # a trace's text must not choose code to run
        except Blocked as error:
            if not redrafts_left:
                raise Blocked(f"The drafts broke the rules. {error}", _SAY_WHAT) from None
            rejected = rejected | {" / ".join(made.assertions): error.reason}
            redrafts_left -= 1
        else:
            return made


def _facts(batch: Batch, case: Case, rejected: dict[str, str]) -> dict[str, Any]:
    error, answer = (
        case.trace and case.trace.error_info,
        answer_in(case, batch.policy.rules.app_answer) or Answer(None),
    )
    return {
        "history": case.history,
        "input": case.input and msgspec.json.decode(case.input),
        "tool_calls": msgspec.to_builtins(tool_calls_of(case)),
        "good_output" if case.is_guard(batch.request) else "bad_output": answer.output,
        "error": error and error.in_words,
        "feedback": [line for one in (case.trace, case.thread) if one for line in one.feedback],
        "description": case.description,
        "expected": batch.request.expected or batch.request.expected_output,
        "rejected_drafts": rejected,
    }


def _no_input(why: str) -> Blocked:
    return Blocked(f"The description quotes no prompt{why}.", "Give the prompt with --input.")
