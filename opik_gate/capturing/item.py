"""The item that a proven case becomes, and what an existing one lacks of a request."""

import msgspec
from msgspec.structs import replace

from opik_gate.capturing.case import Case, Test
from opik_gate.capturing.inputs import tool_calls_of
from opik_gate.capturing.request import CaptureRequest, parse_fields
from opik_gate.opik_api import wire
from opik_gate.opik_api.items import evaluator
from opik_gate.opik_api.trials import tags_of
from opik_gate.policy.model import Policy
from opik_gate.text.tags import parse_tags

_FOUND = {"fails_on_trace": "fails", "passes_on_trace": "passes"}


def item_for(request: CaptureRequest, case: Case, new_id: str, policy: Policy) -> wire.WholeItem:
    """Opik replaces an item whole, so an existing one keeps all that the request does not name."""
    test = case.test
    assert test
    item = case.existing or _blank(case, test, new_id, request.guard)
    data = dict(item.data)
    if not case.existing or request.input.strip() or case.history is not None:
        data["input"] = test.input
    if case.history is not None:
        data["history"] = case.history
    if calls := "tool_calls" not in data and tool_calls_of(case):
        data["tool_calls"] = msgspec.to_builtins(calls)
    if found := _FOUND.get(test.proof):
        data[wire.ON_SOURCE_TRACE] = found
    elif test.assertions != item.assertions:  # what was proven of the old ones no longer holds
        data.pop(wire.ON_SOURCE_TRACE, None)
    if request.expected_output:
        data["expected_output"] = request.expected_output
    if added := parse_tags(request.tags):
        # In the data for scripts, since the SDK hides the column, and in the column for the UI.
        data["tags"] = sorted(parse_tags(data.get("tags")) | added)
        item = replace(item, tags=[*(item.tags or ()), *sorted(added - parse_tags(item.tags))])
    if request.intermittent:
        passes = 3 if policy.is_safety(tags_of(replace(item, data=data))) else 2
        item = replace(item, execution_policy=wire.ExecutionPolicy(3, passes))
    if test.assertions != item.assertions:
        others = [one for one in item.evaluators or () if one.get("type") != "llm_judge"]
        item = replace(item, evaluators=[evaluator(test.assertions), *others])
    return replace(item, data=data | parse_fields(request.fields))


def as_read_back(item: wire.WholeItem) -> wire.WholeItem:
    return msgspec.json.decode(msgspec.json.encode(item), type=wire.WholeItem)


def same_test(one: wire.WholeItem, other: wire.WholeItem) -> bool:
    def test(item: wire.WholeItem) -> tuple[object, ...]:
        return item.data, item.assertions, parse_tags(item.tags), item.execution_policy

    return test(as_read_back(one)) == test(as_read_back(other))


def not_applied(request: CaptureRequest, item: wire.WholeItem) -> list[str]:
    data, expected = item.data, request.expected.strip().casefold()
    differs = {
        "tags": not parse_tags(request.tags) <= tags_of(item),
        "fields": any(data.get(k) != v for k, v in parse_fields(request.fields).items()),
        "assertions": not set(request.assertions) <= set(item.assertions),
        "--input": request.input not in ("", data.get("input")),
        "--expected": expected not in " ".join(item.assertions).casefold(),
        "--expected-output": request.expected_output not in ("", data.get("expected_output")),
        "--intermittent": request.intermittent and item.execution_policy is None,
    }
    names = ", ".join(name for name, different in differs.items() if different)
    return [f"Not applied, because the item exists: {names}. Apply with --update."] if names else []


def _blank(case: Case, test: Test, item_id: str, guard: bool) -> wire.WholeItem:
    if case.trace is None:
        drafted = " (The input was drafted by a model.)" if test.input_drafted else ""
        description = f"Regression from a description: {case.description}{drafted}"
        return wire.WholeItem(item_id, source="sdk", description=description)
    failure = case.description or test.failure or f"failed '{test.assertions[0]}'"
    kind, about = ("Guard", test.assertions[0]) if guard else ("Regression", failure)
    description = f"{kind} from trace {case.trace.id}: {' '.join(about.split())[:300].rstrip('.')}"
    if case.entrypoint:
        description += f". {wire.ENTRYPOINT} {case.entrypoint}"
    data = {"input": test.input, "source_trace_id": case.trace.id}
    return wire.WholeItem(item_id, data, source="sdk", description=description)
