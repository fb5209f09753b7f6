"""From what was named to the suite and the runs to verify."""

from collections.abc import Sequence
from contextlib import suppress

from msgspec import Struct
from msgspec.structs import replace

from opik_gate.decision.items import Reading
from opik_gate.decision.runs import Run, Suite
from opik_gate.errors import Blocked, NoSuchName
from opik_gate.opik_api.client import Opik, connect
from opik_gate.opik_api.concurrency import in_parallel
from opik_gate.opik_api.reader import SuiteReader
from opik_gate.opik_api.runs import find_runs, get_run, list_runs
from opik_gate.opik_api.scores import check_scores
from opik_gate.opik_api.suites import find_project, find_suite, get_suite
from opik_gate.policy.load import LoadedPolicy
from opik_gate.text.addresses import as_address, as_id, suite_id_in
from opik_gate.verifying.upgrade import OldBaseline


class VerifyRequest(Struct, frozen=True):
    """A suite, a candidate, or both, and perhaps a baseline. Each is a name, an id or a link."""

    suite: str = ""
    baseline_id: str = ""
    candidate_id: str = ""
    project: str = ""
    wait: float = 180
    must_pass: Sequence[str] = ()


class Target(Struct, frozen=True):
    """The suite to verify, with its own policy."""

    opik: Opik
    suite: Suite
    policy: LoadedPolicy
    wait: float
    baseline: Run | None = None
    candidate: Run | None = None
    from_one_link: bool = False  # both were named by one Compare link
    must_pass: Sequence[str] = ()
    main_only: bool = False  # the nightly never verifies a branch
    old_baseline: OldBaseline | None = None

    def reader(self, known: tuple[Reading, ...] = ()) -> SuiteReader:
        return SuiteReader(self.opik, self.suite, self.policy.rules, known)


def find_target(request: VerifyRequest, policy: LoadedPolicy) -> Target:
    if not (request.suite or request.candidate_id or request.baseline_id):
        raise Blocked("Nothing was named to verify.", "Name a suite, or a candidate run.")
    opik = connect()
    project = find_project(opik, request.project) if request.project else None
    if not request.candidate_id and _shows_runs(opik, request.suite):
        request = replace(request, suite="", candidate_id=request.suite)
    suite = find_suite(opik, request.suite, project) if request.suite else None
    baselines, candidates = in_parallel(
        lambda text: find_runs(opik, text, suite) if text else [],
        (request.baseline_id, request.candidate_id),
    )
    suite = suite or get_suite(opik, (baselines + candidates)[-1].suite_id, project)
    baseline = next(iter(baselines or candidates[:-1]), None)
    policy = policy.for_suite(suite.name)
    if suite.plain and not policy.rules.scores:
        check_scores(suite, list_runs(opik, suite), {})
    return Target(
        opik,
        suite,
        policy,
        request.wait,
        baseline=_of_suite(baseline, suite) if baseline else None,
        candidate=_of_suite(candidates[-1], suite) if candidates else None,
        from_one_link=len(candidates) == 2 and not baselines,
        must_pass=request.must_pass,
    )


def target_of_suite(name: str, project: str, policy: LoadedPolicy, wait: float) -> Target:
    """For a job that is about the whole suite, even when it is named by a link to its runs."""
    return find_target(VerifyRequest(suite_id_in(name) or name, project=project, wait=wait), policy)


def _shows_runs(opik: Opik, text: str) -> bool:
    """Whether what was given in a suite's place is a run's id, or a link to runs."""
    if run_id := as_id(text):
        with suppress(NoSuchName):
            return bool(get_run(opik, run_id))
    return bool((address := as_address(text)) and address.run_ids)


def _of_suite(run: Run, suite: Suite) -> Run:
    if run.suite_id != suite.id:
        raise Blocked(
            f"The run {run.label} is of another suite than '{suite.name}'.",
            "Name two runs of the same suite.",
        )
    return replace(run, project_id=run.project_id or suite.project_id)
