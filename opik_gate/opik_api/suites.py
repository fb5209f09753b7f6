"""Finding projects and test suites."""

from opik_gate.decision.runs import Suite
from opik_gate.errors import Blocked, NoSuchName, nearest
from opik_gate.opik_api import wire
from opik_gate.opik_api.client import Opik
from opik_gate.opik_api.pages import read_list
from opik_gate.text.addresses import as_address, suite_id_in
from opik_gate.text.tags import parse_tags

_SUITE_TYPES = ("evaluation_suite", "test_suite")


def find_project(opik: Opik, name: str) -> wire.Named:
    if project := opik.find("projects/retrieve", wire.Named, {"name": name}):
        return project
    names = (project.name for project in read_list(opik, "projects", wire.Named))
    raise NoSuchName(
        f"There is no project named '{name}'.", _name_one("project", nearest(name, names))
    )


def list_suites(opik: Opik, project: wire.Named | None = None) -> list[Suite]:
    return [suite for suite in list_datasets(opik, project) if not suite.plain]


def list_datasets(opik: Opik, project: wire.Named | None = None) -> list[Suite]:
    """Test suites and plain datasets."""
    datasets = read_list(opik, "datasets", wire.Dataset, project_id=project and project.id)
    return [as_suite(dataset) for dataset in datasets]


def look_up_suite(opik: Opik, name: str, project: wire.Named | None) -> Suite | None:
    """A test suite to add items to."""
    if (suite := _look_up(opik, name, project)) and suite.plain:
        raise NoSuchName(
            f"'{suite.name}' is a plain dataset, not a test suite.", "Name a test suite."
        )
    return suite


def find_suite(opik: Opik, name: str, project: wire.Named | None) -> Suite:
    if suite := _look_up(opik, name, project):
        return suite
    raise no_such_suite(name, list_datasets(opik, project))


def get_suite(opik: Opik, suite_id: str, project: wire.Named | None) -> Suite:
    if dataset := opik.find(f"datasets/{suite_id}", wire.Dataset):
        return _checked(opik, dataset, project)
    raise Blocked("The run's suite was deleted.", "Name runs of a suite that exists.")


def no_such_suite(name: str, suites: list[Suite]) -> Blocked:
    names = nearest(name, (suite.name for suite in suites))
    return NoSuchName(f"There is no test suite named '{name}'.", _name_one("test suite", names))


def _look_up(opik: Opik, name: str, project: wire.Named | None) -> Suite | None:
    """By name, id or link."""
    suite_id = suite_id_in(name)
    if suite_id and (dataset := opik.find(f"datasets/{suite_id}", wire.Dataset)):
        return _checked(opik, dataset, project)
    if as_address(name):
        raise NoSuchName("That link shows no test suite.", "Open the suite in Opik, and copy that.")
    body = {"dataset_name": name} | ({"project_name": project.name} if project else {})
    dataset = opik.find("datasets/retrieve", wire.Dataset, body)
    return _checked(opik, dataset, project) if dataset else None


def _checked(opik: Opik, dataset: wire.Dataset, project: wire.Named | None) -> Suite:
    """Opik's look-up falls back to other projects."""
    if project and dataset.project_id not in (project.id, None):
        names = nearest(dataset.name, (suite.name for suite in list_suites(opik, project)))
        reason = f"The suite '{dataset.name}' belongs to another project than '{project.name}'."
        raise NoSuchName(reason, _name_one("test suite", names))
    return as_suite(dataset)


def as_suite(dataset: wire.Dataset) -> Suite:
    latest = (dataset.latest_version or wire.VersionName()).version_name
    tags, plain = parse_tags(dataset.tags), dataset.type not in _SUITE_TYPES
    return Suite(dataset.id, dataset.name, dataset.project_id, tags, latest, plain)


def _name_one(kind: str, names: list[str]) -> str:
    choices = ", ".join(f"'{name}'" for name in names)
    return f"Name another {kind}" + (f"; the nearest: {choices}." if names else ".")
