"""Get the assertions, and show that the bad output fails them."""

from typing import Any, Literal

import msgspec
from msgspec import Raw, Struct
from msgspec.structs import replace

from opik_gate.capturing.assertions import check_assertions, exact_assertion, gives_exactly
from opik_gate.capturing.find import Case
from opik_gate.capturing.model import Draft, Model
from opik_gate.capturing.result import Proof
from opik_gate.errors import Blocked

REDRAFTS = 2
_SAY_WHAT = "Say what the output should have been, with --expected or --assert."


class Test(Struct, frozen=True):
    """The item to be, before it is stored."""

    input: Raw
    assertions: list[str]
    origin: Literal["given", "exact", "drafted"]
    failure: str = ""
    input_drafted: bool = False
    proof: Proof = "not_checked"
    proof_note: str = ""


def get_assertions(case: Case) -> Test:
    request, model = case.request, Model(case.request.model)
    if case.input is None and model.missing_key:
        raise _no_input(f", and {model.missing_key} is not set to draft one")
    origin: Literal["given", "exact", "drafted"] = "given"
    if request.assertions:
        assertions = list(dict.fromkeys(request.assertions))
    elif request.expected_output and not request.expected.strip():
        assertions, origin = [exact_assertion(request.expected_output)], "exact"
    elif not model.missing_key:
        assertions, origin = [], "drafted"
    elif request.expected.strip():
        assertions = [request.expected.strip()]
    else:
        why = f"There is no way to tell what was wrong: {model.missing_key} is not set for a draft."
        raise Blocked(why, _SAY_WHAT)
    if origin == "given":
        check_assertions(assertions)
    if case.input is not None and origin != "drafted":
        return Test(case.input, assertions, origin)

    draft = _draft(case, {}) if origin == "drafted" else model.draft(_facts(case, {}))
    if case.input is None and not draft.input.strip():
        raise _no_input(", and the model could not draft one")
    text = case.input or Raw(msgspec.json.encode(draft.input))
    return Test(text, assertions or draft.assertions, origin, draft.failure, case.input is None)


def prove(case: Case, test: Test) -> Test:
    request, model, output = case.request, Model(case.request.model), case.output
    if request.no_proof or output is None:
        why = "--no-proof was given" if request.no_proof else "there is no output to judge"
        return replace(test, proof_note=f"Unproven: {why}.")
    if test.origin == "exact":
        if gives_exactly(output, request.expected_output):
            raise Blocked("The trace's output already equals --expected-output.", _SAY_WHAT)
        return replace(test, proof="fails_on_trace")
    if model.missing_key:
        return replace(test, proof_note=f"Unproven: {model.missing_key} is not set for the judge.")

    given = msgspec.json.decode(test.input)
    if request.expected_output:
        given = {"input": given, "expected_output": request.expected_output}
    rejected: dict[str, str] = {}
    for redrafts_left in range(REDRAFTS if test.origin == "drafted" else 0, -1, -1):
        if not (passed := model.passes(test.assertions, given, output)):
            return replace(test, proof="fails_on_trace")
        rejected |= {text: f"The bad output passes it: {why}" for text, why in passed.items()}
        if redrafts_left:
            test = replace(test, assertions=_draft(case, rejected).assertions)
    assertion, reason = next(iter(passed.items()))
    raise Blocked(
        f"The bad output passes '{assertion}', so it would never catch this failure. "
        f"The judge said: {reason}",
        "Give an assertion that this output fails, with --assert.",
    )


def _draft(case: Case, rejected: dict[str, str]) -> Draft:
    redrafts_left = REDRAFTS
    while True:
        draft = Model(case.request.model).draft(_facts(case, rejected))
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


def _facts(case: Case, rejected: dict[str, str]) -> dict[str, Any]:
    return {
        "input": case.input and msgspec.json.decode(case.input),
        "bad_output": case.output,
        "error": case.trace and msgspec.to_builtins(case.trace.error_info),
        "description": case.description,
        "expected": case.request.expected or case.request.expected_output,
        "rejected_drafts": rejected,
    }


def _no_input(why: str) -> Blocked:
    return Blocked(f"The description quotes no prompt{why}.", "Give the prompt with --input.")
