"""The jobs as plain functions, with no Prefect. A failure is a `blocked` result, never an error.

Each imports its steps when it is called, because importing opik takes a second.
"""

from collections.abc import Mapping, Sequence
from os import PathLike
from typing import Any

from opik_gate.accepting.result import Acceptance, not_accepted
from opik_gate.capturing.result import Capture, not_captured
from opik_gate.running.request import RunRequest
from opik_gate.running.result import RunResult
from opik_gate.verifying.result import Result


def verify(
    suite: str = "",
    *,
    baseline_id: str = "",
    candidate_id: str = "",
    project: str = "",
    policy: str | PathLike[str] = "",
    must_pass: Sequence[str] = (),
    record: bool = False,
    wait: float = 180,
) -> Result:
    """Give one verdict on a suite's newest run, on `candidate_id`, or on two runs as given."""
    from opik_gate.policy.load import load_policy
    from opik_gate.verifying import steps
    from opik_gate.verifying.target import VerifyRequest, find_target

    loaded = target = None
    try:
        loaded = load_policy(policy)
        request = VerifyRequest(suite, baseline_id, candidate_id, project, wait, _listed(must_pass))
        target = find_target(request, loaded)
        return steps.verify_target(target, record)
    except Exception as error:
        return steps.no_verdict(error, suite, loaded, target)


def run(
    suite: str = "",
    *,
    app: Any = None,
    project: str = "",
    model: str = "",
    tags: Sequence[str] = (),
    config: Mapping[str, Any] | None = None,
    variant: str = "",
    must_pass: Sequence[str] = (),
    only: Sequence[str] = (),
    confirm: bool = True,
    verify: bool = True,
    policy: str | PathLike[str] = "",
) -> RunResult:
    """Run a suite on `app`, confirm its doubtful items, verify the run and record the verdict.

    `app` is `"module:function"`, the function or graph itself, or a map from entrypoints to those.
    It is called in this process.
    """
    from opik_gate.running.in_process import InProcess
    from opik_gate.running.steps import run_suite

    request = RunRequest(
        suite=suite,
        project=project,
        app=app,
        model=model,
        tags=_listed(tags),
        config=config or {},
        variant=variant,
        must_pass=_listed(must_pass),
        only=_listed(only),
        confirm=confirm,
        verify=verify,
    )
    with InProcess() as application:
        return run_suite(request, policy, application)


def capture(
    failure: str | Sequence[str] = "",
    *,
    assertions: Sequence[str] = (),
    expected: str = "",
    expected_output: str = "",
    input: str = "",
    tags: Sequence[str] = (),
    fields: Sequence[str] = (),
    suite: str = "",
    project: str = "",
    guard: bool = False,
    intermittent: bool = False,
    model: str = "",
    no_proof: bool = False,
    dry_run: bool = False,
    update: bool = False,
    turn: int = 0,
    scores: Sequence[str] = (),
    errors: bool = False,
    trace_tags: Sequence[str] = (),
    queue: str = "",
    since: str = "",
    limit: int = 100,
    policy: str | PathLike[str] = "",
) -> Capture:
    """Turn failures, named by id or link, described in words or selected, into tests."""
    options = {name: value for name, value in locals().items() if name != "policy"}
    from opik_gate.capturing.find import find_cases
    from opik_gate.capturing.prove import draft_and_prove
    from opik_gate.capturing.request import CaptureRequest
    from opik_gate.capturing.store import read_back, store
    from opik_gate.policy.load import load_policy

    for name in ("assertions", "tags", "fields", "scores", "trace_tags"):
        options[name] = _listed(options[name])
    try:
        batch = find_cases(CaptureRequest(**options), load_policy(policy))
        return read_back(store(draft_and_prove(batch)))
    except Exception as error:
        return not_captured(error)


def accept(
    experiment_id: str,
    reason: str,
    *,
    include_safety: bool = False,
    policy: str | PathLike[str] = "",
    wait: float = 180,
) -> Acceptance:
    """Make a run its suite's baseline, forgiving its failing items, its latency and its cost."""
    from opik_gate.accepting.steps import list_what_it_forgives, store
    from opik_gate.policy.load import load_policy
    from opik_gate.verifying.target import VerifyRequest, find_target

    try:
        target = find_target(
            VerifyRequest(candidate_id=experiment_id, wait=wait), load_policy(policy)
        )
        return store(target, list_what_it_forgives(target, reason), include_safety)
    except Exception as error:
        return not_accepted(error)


def _listed(texts: Sequence[str]) -> list[str]:
    """A string is a sequence too, and `tags="safety"` must not mean six tags."""
    return [texts] if isinstance(texts, str) else list(texts)
