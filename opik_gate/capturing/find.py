"""Find the failures, their suite, and the items that it already holds for them."""

from collections.abc import Callable
from functools import cache

from msgspec.structs import replace

from opik_gate.capturing.case import Batch, Case, for_each
from opik_gate.capturing.described import with_its_trace
from opik_gate.capturing.existing import item_finder, without_repeats
from opik_gate.capturing.inputs import tested_item_id, with_input, with_its_turn
from opik_gate.capturing.request import CaptureRequest, check_request, looks_like_an_id
from opik_gate.capturing.selection import select
from opik_gate.capturing.spans import SpanReader
from opik_gate.capturing.suite import default_project, named_suite, project_of, suite_of
from opik_gate.errors import Blocked, NoSuchName
from opik_gate.opik_api import items, traces, wire
from opik_gate.opik_api.client import Opik, connect
from opik_gate.opik_api.masks import check_unmasked
from opik_gate.opik_api.suites import find_project
from opik_gate.opik_api.trials import source_trace_of
from opik_gate.policy.load import LoadedPolicy
from opik_gate.text.addresses import as_address, as_id

_COPY_AN_ID = "Copy the trace's id or link from Opik, or describe the failure in words."


def find_cases(request: CaptureRequest, policy: LoadedPolicy) -> Batch:
    check_request(request)
    opik = connect()
    named_project = find_project(opik, request.project.strip()) if request.project else None
    suite = named_suite(opik, request, named_project)
    home = project_of(opik, suite.project_id if suite else None)
    where_to_look = cache(lambda: named_project or home or default_project(opik))

    cases = [Case(named=text) for text in request.failures]
    notes: list[str] = []
    if request.selects:
        cases, notes = select(opik, request, _existing(where_to_look()))
    cases = for_each(request, cases, lambda case: _located(opik, request, case, where_to_look))

    of_first_trace = next((case.trace.project_id for case in cases if case.trace), None)
    project = home or named_project or project_of(opik, of_first_trace) or where_to_look()
    name, suite = (suite.name, suite) if suite else suite_of(opik, request, project)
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
    return without_repeats(_with_inputs(_with_existing_items(batch)))


def _existing(project: wire.Named) -> wire.Named:
    if not project.id:
        raise NoSuchName(f"There is no project '{project.name}'.", "Name yours with --project.")
    return project


def _located(
    opik: Opik, request: CaptureRequest, case: Case, project: Callable[[], wire.Named]
) -> Case:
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


def _with_existing_items(batch: Batch) -> Batch:
    request, project = batch.request, batch.project
    item_of = item_finder(batch, batch.suite) if batch.suite else lambda _: None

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
        if case.existing:
            check_unmasked(case.existing.data, f"Item {case.existing.id}", "edit it in Opik")
        return case

    return replace(batch, cases=for_each(request, batch.cases, look_up))


def _with_inputs(batch: Batch) -> Batch:
    reader = SpanReader(batch.opik)

    def complete(case: Case) -> Case:
        case = reader.with_spans(case) if case.trace else case
        if tested_item_id(case.trace):  # a trial's first step is the runner's
            case = replace(case, entrypoint=None)
        return with_input(batch.opik, batch.request, case, batch.policy.rules.app_answer)

    return replace(batch, cases=for_each(batch.request, batch.cases, complete))
