"""Find the failure, its suite, and the item if the suite already holds it."""

from typing import Any

import msgspec
from msgspec import Raw, Struct

from opik_gate.capturing.ranking import best_match
from opik_gate.capturing.request import Request, parse_fields, quoted_prompt, trace_id_in
from opik_gate.decision.runs import Suite
from opik_gate.errors import Blocked, NoSuchName
from opik_gate.opik_api import wire
from opik_gate.opik_api.client import Opik, connect
from opik_gate.opik_api.items import REGRESSION_TAG, derived_id, item_by_id, item_of_trace
from opik_gate.opik_api.suites import find_project, list_suites, look_up_suite
from opik_gate.opik_api.traces import entrypoint, get_trace, recent_traces


class Case(Struct, kw_only=True):
    opik: Opik
    request: Request
    project: wire.Named  # its id is empty if the project does not exist yet
    suite_name: str = ""
    suite: Suite | None = None
    trace: wire.Trace | None = None
    description: str = ""
    input: Raw | None = None  # the JSON as Opik sent it, so that nothing is rounded or reordered
    entrypoint: str | None = None
    existing: wire.Item | None = None
    notes: list[str] = []

    @property
    def trace_id(self) -> str | None:
        return self.trace.id if self.trace else None

    @property
    def output(self) -> Any:
        return _recorded(self.trace.output) if self.trace else None

    def item_id(self, suite: Suite) -> str:
        return derived_id(suite, self.trace_id, self.description)

    def stored_in(self, suite: Suite) -> wire.Item | None:
        if self.trace is None:
            return item_by_id(self.opik, suite, self.item_id(suite))
        given = _recorded(self.trace.input) if self.trace.name == "evaluation_task" else None
        # A test run's trace is of an item that the suite may well hold.
        tested = isinstance(given, dict) and item_by_id(self.opik, suite, str(given.get("id")))
        return tested or item_of_trace(self.opik, suite, self.trace.id)


def find_case(request: Request) -> Case:
    opik = connect()
    parse_fields(request.fields)
    trace_id = trace_id_in(request.failure)
    case = _from_trace(opik, request, trace_id) if trace_id else _from_description(opik, request)
    case.suite_name, case.suite = _suite_for(opik, request.suite.strip(), case.project)
    case.existing = case.stored_in(case.suite) if case.suite else None
    # Only now, so that a repeated description finds its item even if a trace matches it today.
    if not (trace_id or case.existing) and _match_a_trace(case) and case.suite:
        case.existing = case.stored_in(case.suite)
    if not case.existing:
        case.input = _input(case)
        case.entrypoint = entrypoint(opik, case.trace) if case.trace else None
    return case


def _from_trace(opik: Opik, request: Request, trace_id: str) -> Case:
    trace = get_trace(opik, trace_id)
    project = opik.get(f"projects/{trace.project_id}", wire.Named)
    if request.project and request.project.strip().casefold() != project.name.casefold():
        raise Blocked(
            f"There is no trace {trace_id} in '{request.project}'; it is in '{project.name}'.",
            "Leave out --project: the trace names its own.",
        )
    return Case(opik=opik, request=request, project=project, trace=trace)


def _from_description(opik: Opik, request: Request) -> Case:
    if request.project:
        project = find_project(opik, request.project.strip())
    else:
        configured = opik.find("projects/retrieve", wire.Named, {"name": opik.default_project})
        project = configured or wire.Named("", opik.default_project)
    return Case(opik=opik, request=request, project=project, description=request.failure.strip())


def _match_a_trace(case: Case) -> bool:
    recent = recent_traces(case.opik, case.project.id) if case.project.id else []
    if match := best_match(case.description, recent):
        case.trace = get_trace(case.opik, match[0].id)
    case.notes.append(match[1] if match else f"No recent trace of '{case.project.name}' matches.")
    return bool(match)


def _suite_for(opik: Opik, named: str, project: wire.Named) -> tuple[str, Suite | None]:
    name = named or f"{project.name}-regressions"
    try:
        suite = look_up_suite(opik, name, project)
    except NoSuchName as error:
        raise Blocked(error.reason, "Name another suite with --suite.") from None
    if suite is None and not named and project.id:
        # It may have been renamed, and a project gets a second one only on request.
        others = [one for one in list_suites(opik, project) if REGRESSION_TAG in one.tags]
        if len(others) > 1:
            names = ", ".join(sorted(one.name for one in others))
            raise Blocked(f"The project has several suites: {names}.", "Name one with --suite.")
        suite = next(iter(others), None)
    return (suite.name if suite else name), suite


def _input(case: Case) -> Raw | None:
    given = case.request.input
    if case.trace and _recorded(case.trace.input) is not None:
        if given:
            case.notes.append("--input was not applied: the trace's own input is kept.")
        return case.trace.input
    if case.trace and not given.strip():
        raise Blocked(f"The trace {case.trace.id} recorded no input.", "Give it with --input.")
    text = given if given.strip() else quoted_prompt(case.description)
    return Raw(msgspec.json.encode(text)) if text else None


def _recorded(raw: Raw) -> Any:
    value = msgspec.json.decode(raw)
    return None if value in ({}, {"output": None}) else value
