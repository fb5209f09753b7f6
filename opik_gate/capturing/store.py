"""Store the item once, read it back, and say what the suite now holds."""

import shlex
import time
from typing import Any, Literal

import msgspec

from opik_gate.capturing.find import Case
from opik_gate.capturing.prove import Test
from opik_gate.capturing.request import parse_fields
from opik_gate.capturing.result import Capture, CapturedItem, CapturedSuite
from opik_gate.decision.runs import Suite
from opik_gate.errors import Blocked, Outage
from opik_gate.opik_api import items, wire
from opik_gate.opik_api.client import TRY_AGAIN
from opik_gate.opik_api.trials import source_trace_of
from opik_gate.policy.load import load_policy
from opik_gate.tags import parse_tags

PAUSE_SECONDS = 1.5
_INSERTS = 10
_ENTRYPOINT = ". Entrypoint: "


def store(case: Case, test: Test) -> Suite | None:
    """Write the item, and return its suite. A dry run writes nothing."""
    if case.request.dry_run:
        return None
    suite = case.suite or items.create_suite(case.opik, case.suite_name, case.project)
    if not case.stored_in(suite):  # a retry, or a rival, may have written it by now
        items.put_item(case.opik, suite, _item(case, test, case.item_id(suite)))
    return suite


def read_back(case: Case, test: Test, suite: Suite | None) -> Capture:
    notes = [*case.notes, test.proof_note, "The model drafted the input." * test.input_drafted]
    if suite is None:
        item = msgspec.json.decode(msgspec.json.encode(_item(case, test, "")), type=wire.Item)
        return _result("would_capture", case, case.suite, item, test, notes)
    settles_at_once = items.orders_writers(case.opik)
    for _ in range(_INSERTS):
        if not settles_at_once:
            time.sleep(PAUSE_SECONDS)
        if stored := case.stored_in(suite):
            if _assertions(stored) != test.assertions:  # a rival won, and our proof is not of it
                return _result("exists", case, suite, stored, None, _not_applied(case, stored))
            return _result("captured", case, suite, stored, test, notes)
        store(msgspec.structs.replace(case, suite=suite), test)
    raise Outage("The item is not in the suite's latest version after storing it.", TRY_AGAIN)


def already_captured(case: Case) -> Capture | None:
    if not case.existing:
        return None
    notes = [*case.notes, *_not_applied(case, case.existing)]
    return _result("exists", case, case.suite, case.existing, None, notes)


def _item(case: Case, test: Test, item_id: str) -> dict[str, Any]:
    request = case.request
    optional = {
        "source_trace_id": case.trace_id,
        "expected_output": request.expected_output,
        "tags": sorted(parse_tags(request.tags)),
    }
    data = {"input": test.input} | {key: value for key, value in optional.items() if value}
    policy = {"execution_policy": {"runs_per_item": 3, "pass_threshold": 2}}
    return {
        "id": item_id,
        "source": "sdk",
        "data": data | parse_fields(request.fields),
        "description": _description(case, test),
        "evaluators": [items.evaluator(test.assertions)],
    } | (policy if request.intermittent else {})


def _description(case: Case, test: Test) -> str:
    if case.trace is None:
        drafted = " (The input was drafted by a model.)" if test.input_drafted else ""
        return f"Regression from a description: {case.description}{drafted}"
    failure = case.description or test.failure or f"failed '{test.assertions[0]}'"
    line = " ".join(failure.split())[:300].rstrip(".")
    return f"Regression from trace {case.trace.id}: {line}{_ENTRYPOINT}{case.entrypoint}"


def _assertions(item: wire.Item) -> list[str]:
    return [one.description or one.name for one in wire.assertions_of(item.evaluators)]


def _not_applied(case: Case, item: wire.Item) -> list[str]:
    request, data = case.request, item.data
    differs = {
        "tags": not parse_tags(request.tags) <= parse_tags([data.get("tags"), item.tags]),
        "fields": any(data.get(k) != v for k, v in parse_fields(request.fields).items()),
        "assertions": not set(request.assertions) <= set(_assertions(item)),
        "--input": request.input not in ("", data.get("input")),
        "--expected": request.expected.strip().casefold()
        not in " ".join(_assertions(item)).casefold(),
        "--expected-output": request.expected_output not in ("", data.get("expected_output")),
        "--intermittent": request.intermittent and item.execution_policy is None,
    }
    names = ", ".join(name for name, different in differs.items() if different)
    return [f"Not applied, because the item exists: {names}. Edit it in Opik."] if names else []


def _result(
    status: Literal["captured", "exists", "would_capture"],
    case: Case,
    suite: Suite | None,
    item: wire.Item,
    test: Test | None,
    notes: list[str],
) -> Capture:
    version = items.latest_version(case.opik, suite) if suite else None
    _, marker, entrypoint = (item.description or "").rpartition(_ENTRYPOINT)
    return Capture(
        status=status,
        suite=CapturedSuite(case.suite_name, case.project.name, version),
        item=CapturedItem(
            id=item.id or None,
            source_trace_id=source_trace_of(item),
            input=item.data.get("input", item.data),
            assertions=_assertions(item),
            expected_output=item.data.get("expected_output"),
            entrypoint=entrypoint if marker else None,
        ),
        proof=test.proof if test else "not_checked",
        url=case.opik.links.item(suite, item.id) if suite and item.id else None,
        notes=[note for note in notes if note],
        next_step=_next_step(status, case.suite_name, version, item.id),
    )


def _next_step(status: str, suite: str, version: str | None, item_id: str) -> str:
    if status == "would_capture":
        return "Run it again without --dry-run."
    run = f"opik-gate run {shlex.quote(suite)}"
    fix = f"the application, then `{run} --must-pass {item_id}`."
    if status == "captured" and (version == "v1" or not _compares_growth(suite)):
        return f"Run the unfixed code on {version} as the baseline: `{run}`. Next fix {fix}"
    return f"Fix {fix}"


def _compares_growth(suite: str) -> bool:
    try:
        return load_policy().for_suite(suite).rules.suite_growth == "compare"
    except Blocked:
        return False  # the item is stored; verify will name what is wrong with the policy
