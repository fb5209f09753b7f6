"""Which suite a capture goes into, and which project it looks in."""

import re
from difflib import get_close_matches

from opik_gate.capturing.request import CaptureRequest
from opik_gate.decision.runs import Suite
from opik_gate.errors import Blocked, NoSuchName
from opik_gate.opik_api import items, wire
from opik_gate.opik_api.client import Opik
from opik_gate.opik_api.suites import list_suites, look_up_suite
from opik_gate.text.addresses import as_id, item_id_in, suite_id_in

_NEAR = 0.88


def named_suite(opik: Opik, request: CaptureRequest, project: wire.Named | None) -> Suite | None:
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
    if not suite and (meant := _misspelling_of(text, list_suites(opik, project))):
        raise Blocked(
            f"There is no suite '{text}', but there is '{meant}'.",
            "Name that one. If you do want a second suite of so near a name, create it in Opik.",
        )
    return suite


def _misspelling_of(name: str, suites: list[Suite]) -> str | None:
    """`checkout-2` beside `checkout` is on purpose."""

    def letters(text: str) -> str:
        return re.sub(r"[\W_]*v?\d+", "", text.casefold())

    others = {one.name.casefold(): one.name for one in suites if letters(one.name) != letters(name)}
    return next((others[n] for n in get_close_matches(name.casefold(), others, 1, _NEAR)), None)


def suite_of(opik: Opik, request: CaptureRequest, project: wire.Named) -> tuple[str, Suite | None]:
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


def project_of(opik: Opik, project_id: str | None) -> wire.Named | None:
    return opik.get(f"projects/{project_id}", wire.Named) if project_id else None


def default_project(opik: Opik) -> wire.Named:
    configured = opik.find("projects/retrieve", wire.Named, {"name": opik.default_project})
    return configured or wire.Named("", opik.default_project)
