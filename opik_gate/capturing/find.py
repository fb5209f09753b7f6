"""Find the failures, their suite, and the items that it already holds for them."""

from collections.abc import Callable
from functools import cache

import msgspec
from msgspec.structs import replace

from opik_gate.addresses import as_address, as_id, item_id_in, suite_id_in
from opik_gate.capturing.case import Batch, Case, for_each
from opik_gate.capturing.described import with_its_trace
from opik_gate.capturing.entrypoint import Entrypoints
from opik_gate.capturing.inputs import tested_item_id, with_input, with_its_turn
from opik_gate.capturing.request import Request, check_request, looks_like_an_id
from opik_gate.capturing.selection import select
from opik_gate.decision.runs import Suite
from opik_gate.errors import Blocked, NoSuchName
from opik_gate.opik_api import items, traces, wire
from opik_gate.opik_api.client import Opik, connect
from opik_gate.opik_api.suites import find_project, list_suites, look_up_suite
from opik_gate.opik_api.trials import source_trace_of
from opik_gate.policy.load import LoadedPolicy

_COPY_AN_ID = "Copy the trace's id or link from Opik, or describe the failure in words."


def find_cases(request: Request, policy: LoadedPolicy) -> Batch:
    check_request(request)
    opik = connect()
    named_project = find_project(opik, request.project.strip()) if request.project else None
    suite = _named_suite(opik, request, named_project)
    home = _project_of(opik, suite.project_id if suite else None)
    where_to_look = cache(lambda: named_project or home or _default_project(opik))

    cases = [Case(named=text) for text in request.failures]
    notes: list[str] = []
    if request.selects:
        cases, notes = select(opik, request, _existing(where_to_look()))
    cases = for_each(request, cases, lambda case: _located(opik, request, case, where_to_look))

    of_first_trace = next((case.trace.project_id for case in cases if case.trace), None)
    project = home or named_project or _project_of(opik, of_first_trace) or where_to_look()
    name, suite = (suite.name, suite) if suite else _suite_of(opik, request, project)
    batch = Batch(
        opik=opik,
        request=request,
        policy=policy.for_suite(name),
        project=project,
        suite_name=name,
        suite=suite,
        cases=cases,
        notes=notes,
    )
    return _without_repeats(_with_inputs(_with_existing_items(batch)))


def holdings(batch: Batch, suite: Suite) -> Callable[[Case], wire.WholeItem | None]:
    """A way to look up each case's item. For many, one read of the suite beats asking for each."""
    opik = batch.opik
    every = items.all_items(opik, suite) if batch.request.many else None
    by_trace = {source_trace_of(item): item for item in (every or {}).values()}

    def by_id(item_id: str) -> wire.WholeItem | None:
        return items.item_by_id(opik, suite, item_id) if every is None else every.get(item_id)

    def item_of(case: Case) -> wire.WholeItem | None:
        known = case.existing.id if case.existing else tested_item_id(case.trace)
        if known and (item := by_id(known)):
            return item
        if case.trace and every is None:
            return items.item_of_trace(opik, suite, case.trace.id)
        return (case.trace and by_trace.get(case.trace.id)) or by_id(item_id_of(case, suite))

    return item_of


def item_id_of(case: Case, suite: Suite) -> str:
    return items.derived_id(suite, case.trace_id, case.description)


def _named_suite(opik: Opik, request: Request, project: wire.Named | None) -> Suite | None:
    """By --suite, or by naming one of its items."""
    if not (text := request.suite.strip()):
        item_id = as_id(item_id_in(request.failures[0])) if request.failures else None
        found = items.find_item(opik, item_id) if item_id else None
        return found[0] if found and not found[0].plain else None
    try:
        suite = look_up_suite(opik, text, project)
    except NoSuchName as error:
        raise Blocked(error.reason, "Name another suite with --suite.") from None
    if not suite and suite_id_in(text):
        raise Blocked(f"There is no suite with the id {text}.", "Name another with --suite.")
    return suite


def _project_of(opik: Opik, project_id: str | None) -> wire.Named | None:
    return opik.get(f"projects/{project_id}", wire.Named) if project_id else None


def _default_project(opik: Opik) -> wire.Named:
    configured = opik.find("projects/retrieve", wire.Named, {"name": opik.default_project})
    return configured or wire.Named("", opik.default_project)


def _existing(project: wire.Named) -> wire.Named:
    if not project.id:
        raise NoSuchName(f"There is no project '{project.name}'.", "Name yours with --project.")
    return project


def _located(opik: Opik, request: Request, case: Case, project: Callable[[], wire.Named]) -> Case:
    """With its trace or its item, unless it is a description."""
    if not (case.trace or case.thread):
        case = _by_name(opik, case, project)
    if case.thread:
        return with_its_turn(opik, case, request.turn)
    if request.turn:
        raise Blocked("--turn is for a thread.", "Give a thread's id or link, or leave it out.")
    if case.trace and request.project and case.trace.project_id != project().id:
        own = opik.get(f"projects/{case.trace.project_id}", wire.Named).name
        raise Blocked(
            f"There is no trace {case.trace.id} in '{request.project}'; it is in '{own}'.",
            "Leave out --project: the trace names its own.",
        )
    return case


def _by_name(opik: Opik, case: Case, project: Callable[[], wire.Named]) -> Case:
    text, address = case.named, as_address(case.named)
    trace_id = address.trace_id if address else as_id(text)
    if trace_id and (trace := traces.get_trace(opik, trace_id)):
        return replace(case, trace=trace)
    item_id = address.item_id if address else as_id(text)
    if item_id and (found := items.find_item(opik, item_id)):
        source = source_trace_of(found[1])
        return replace(
            case, existing=found[1], trace=traces.get_trace(opik, source) if source else None
        )
    if thread_id := address.thread_id if address else text:
        project_id = (address and address.project_id) or project().id
        if project_id and (thread := traces.get_thread(opik, project_id, thread_id)):
            return replace(case, thread=thread)
    if address:
        raise NoSuchName("That link shows no trace, thread or item that Opik has.", _COPY_AN_ID)
    if looks_like_an_id(text):
        where = f"no thread of '{project().name}'"
        raise NoSuchName(f"There is no trace, and {where}, with the id {text}.", _COPY_AN_ID)
    return replace(case, description=text)


def _suite_of(opik: Opik, request: Request, project: wire.Named) -> tuple[str, Suite | None]:
    if name := request.suite.strip():
        return name, None
    name = f"{project.name}-regressions"
    try:
        suite = look_up_suite(opik, name, project)
    except NoSuchName as error:
        raise Blocked(error.reason, "Name another suite with --suite.") from None
    if suite is None and project.id:
        # It may have been renamed, and a project gets a second one only on request.
        others = [one for one in list_suites(opik, project) if items.REGRESSION_TAG in one.tags]
        if len(others) > 1:
            names = ", ".join(sorted(one.name for one in others))
            raise Blocked(f"The project has several suites: {names}.", "Name one with --suite.")
        suite = next(iter(others), None)
    return (suite.name if suite else name), suite


def _with_existing_items(batch: Batch) -> Batch:
    request, project = batch.request, batch.project
    item_of = holdings(batch, batch.suite) if batch.suite else lambda _: None

    def look_up(case: Case) -> Case:
        if (
            case.trace
            and case.trace.project_id != project.id
            and request.many
            and not request.suite
        ):
            raise Blocked("It is of another project than the first.", "Capture it by itself.")
        if case.existing and not item_of(case):
            raise Blocked("That item is of another suite.", "Name its suite with --suite.")
        case = replace(case, existing=item_of(case))
        # Only now, so that a repeated description finds its item even if a trace matches it today.
        if case.description and not case.existing:
            recent = traces.recent_traces(batch.opik, project.id) if project.id else []
            if not (recent or batch.suite or request.project or request.suite):
                raise Blocked(
                    f"The project '{project.name}' has no traces, so it gets no suite unasked.",
                    "Name your application's project with --project, or a suite with --suite.",
                )
            case = with_its_trace(batch, case, recent)
        if case.existing and case.existing.assertions and not request.update:
            return replace(case, ended="exists")
        return case

    return replace(batch, cases=for_each(request, batch.cases, look_up))


def _with_inputs(batch: Batch) -> Batch:
    entrypoint_of = Entrypoints(batch.opik).of

    def complete(case: Case) -> Case:
        if case.trace and not case.existing and not tested_item_id(case.trace):
            case = replace(case, entrypoint=entrypoint_of(case.trace))
        return with_input(batch.opik, batch.request, case)

    return replace(batch, cases=for_each(batch.request, batch.cases, complete))


def _without_repeats(batch: Batch) -> Batch:
    """Of traces with one input, only the one that people said most about is captured."""
    if not batch.request.many:
        return batch

    def key(given: object, history: object) -> bytes:
        return msgspec.json.encode([given, history or None], order="sorted")

    def feedback(case: Case) -> int:
        return len(case.trace.feedback) if case.trace else 0

    held = items.all_items(batch.opik, batch.suite).values() if batch.suite else ()
    first = {key(i.data.get("input", i.data), i.data.get("history")): f"item {i.id}" for i in held}
    skipped = {}
    for case in sorted(batch.open_cases, key=feedback, reverse=True):
        if case.input and case.trace and not case.existing:
            same = key(msgspec.json.decode(case.input), case.history)
            if same in first:
                skipped[id(case)] = replace(
                    case.noting(f"It has the input of {first[same]}."), ended="skipped"
                )
            first.setdefault(same, f"trace {case.trace.id}")
    return replace(batch, cases=[skipped.get(id(case), case) for case in batch.cases])
