"""Find the failure, its suite, and the item if the suite already holds it."""

from typing import Any

import msgspec
from msgspec import Raw, Struct

from opik_gate.capture.ranking import best_match
from opik_gate.capture.request import Request, parse_fields, quoted_prompt, trace_id_in
from opik_gate.decision.blocked import Blocked, NoSuchName
from opik_gate.decision.runs import Suite
from opik_gate.opik_api import wire
from opik_gate.opik_api.client import Opik, connect
from opik_gate.opik_api.items import REGRESSION_TAG, derived_id, find_item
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
        return derived_id(suite, self.trace_id or " ".join(self.description.casefold().split()))


def find_case(request: Request) -> Case:
    opik = connect()
    parse_fields(request.fields)
    trace_id = trace_id_in(request.failure)
    case = _from_trace(opik, request, trace_id) if trace_id else _from_description(opik, request)
    case.suite_name, case.suite = _suite_for(opik, request.suite.strip(), case.project)
    if case.suite:
        case.existing = find_item(opik, case.suite, case.item_id(case.suite), case.trace_id)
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
    case = Case(opik=opik, request=request, project=project, description=request.failure.strip())
    if project.id and (match := best_match(case.description, recent_traces(opik, project.id))):
        case.trace = get_trace(opik, match[0].id)
        case.notes.append(match[1])
    else:
        case.notes.append(f"No recent trace of '{project.name}' matches the description.")
    return case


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
