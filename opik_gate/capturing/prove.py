"""Get each case's assertions, and show that its bad output fails them."""

import logging
from itertools import count
from typing import Any, Literal

import msgspec
from msgspec import Raw
from msgspec.structs import replace

from opik_gate.capturing.assertions import check_assertions, exact_assertion, gives_exactly
from opik_gate.capturing.case import Batch, Case, Test, for_each
from opik_gate.capturing.inputs import output_of
from opik_gate.capturing.model import Draft, quiet_sdk
from opik_gate.chat import answer_of, for_the_judge
from opik_gate.errors import Blocked

log = logging.getLogger(__name__)

REDRAFTS = 2
_AT_ONCE = 16
_SAY_WHAT = "Say what the output should have been, with --expected or --assert."


def draft_and_prove(batch: Batch) -> Batch:
    total, done = len(batch.open_cases), count(1)

    def one(case: Case) -> Case:
        try:
            return replace(case, test=_proven(batch, case, _unproven(batch, case)))
        finally:
            if (number := next(done)) % 10 == 0 or number == total > 1:
                log.info("Drafting and proving: %d of %d", number, total)

    with quiet_sdk():
        return replace(batch, cases=for_each(batch.request, batch.cases, one, _AT_ONCE))


def _unproven(batch: Batch, case: Case) -> Test:
    model = batch.model
    if case.input is None and model.missing_key:
        raise _no_input(f", and {model.missing_key} is not set to draft one")
    assertions, origin = _assertions_asked_for(batch, case)
    if case.input is not None and origin != "drafted":
        return Test(case.input, assertions, origin)
    draft = _draft(batch, case, {}) if origin == "drafted" else model.draft(_facts(batch, case, {}))
    if case.input is None and not draft.input.strip():
        raise _no_input(", and the model could not draft one")
    given = case.input or Raw(msgspec.json.encode(draft.input))
    return Test(given, assertions or draft.assertions, origin, draft.failure, case.input is None)


def _assertions_asked_for(
    batch: Batch, case: Case
) -> tuple[list[str], Literal["given", "exact", "drafted"]]:
    request, expected = batch.request, batch.request.expected.strip()
    if request.assertions:
        return list(dict.fromkeys(request.assertions)), "given"
    if request.expected_output and not expected:
        return [exact_assertion(request.expected_output)], "exact"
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
    request, model, output = batch.request, batch.model, output_of(case.trace)
    if request.no_proof or output is None:
        why = "--no-proof was given" if request.no_proof else "there is no output to judge"
        return replace(test, proof_note=f"Unproven: {why}.")
    if test.origin == "exact":
        if gives_exactly(output, request.expected_output):
            raise Blocked("The trace's output already equals --expected-output.", _SAY_WHAT)
        return replace(test, proof="fails_on_trace")
    if model.missing_key:
        return replace(test, proof_note=f"Unproven: {model.missing_key} is not set for the judge.")

    shown = for_the_judge(msgspec.json.decode(test.input), case.history, output)
    rejected: dict[str, str] = {}
    for redrafts_left in range(REDRAFTS if test.origin == "drafted" else 0, -1, -1):
        if not (passed := model.passes(test.assertions, shown["input"], shown["output"])):
            return replace(test, proof="fails_on_trace")
        rejected |= {text: f"The bad output passes it: {why}" for text, why in passed.items()}
        if redrafts_left:
            test = replace(test, assertions=_draft(batch, case, rejected).assertions)
    assertion, reason = next(iter(passed.items()))
    raise Blocked(
        f"The bad output passes '{assertion}', so it would never catch this failure. "
        f"The judge said: {reason}",
        "Give an assertion that this output fails, with --assert.",
    )


def _draft(batch: Batch, case: Case, rejected: dict[str, str]) -> Draft:
    redrafts_left = REDRAFTS
    while True:
        draft = batch.model.draft(_facts(batch, case, rejected))
        if not draft.assertions:
            raise Blocked("The model cannot tell what was wrong with the output.", _SAY_WHAT)
        try:
            check_assertions(draft.assertions)
        except Blocked as error:
            if not redrafts_left:
                raise Blocked(f"The drafts broke the rules. {error}", _SAY_WHAT) from None
            rejected = rejected | {" / ".join(draft.assertions): error.reason}
            redrafts_left -= 1
        else:
            return draft


def _facts(batch: Batch, case: Case, rejected: dict[str, str]) -> dict[str, Any]:
    error = case.trace and case.trace.error_info
    return {
        "history": case.history,
        "input": case.input and msgspec.json.decode(case.input),
        "bad_output": answer_of(output_of(case.trace)),
        "error": error and error.in_words,
        "feedback": [line for one in (case.trace, case.thread) if one for line in one.feedback],
        "description": case.description,
        "expected": batch.request.expected or batch.request.expected_output,
        "rejected_drafts": rejected,
    }


def _no_input(why: str) -> Blocked:
    return Blocked(f"The description quotes no prompt{why}.", "Give the prompt with --input.")
