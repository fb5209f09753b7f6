from typing import Any

from opik_gate.tasks import capture as tasks
from opik_gate.tasks.publish import final_state, publish_report, run_name
from opik_gate.tasks.secrets import secrets_from_blocks
from opik_gate.tasks.verify import load_policy
from prefect import flow
from prefect.client.schemas.objects import State

from opik_gate.capturing.report import outline
from opik_gate.capturing.request import CaptureRequest
from opik_gate.capturing.result import not_captured


@flow(
    name="opik-gate-capture",
    description="Turn production failures into tests that are shown to catch them.",
    flow_run_name=run_name("capture", "failure"),
    persist_result=False,
)
def capture(
    failure: str = "",
    expected: str = "",
    assertions: list[str] = [],
    expected_output: str = "",
    input: str = "",
    tags: list[str] = [],
    fields: list[str] = [],
    suite: str = "",
    project: str = "",
    intermittent: bool = False,
    model: str = "",
    no_proof: bool = False,
    dry_run: bool = False,
    update: bool = False,
    turn: int = 0,
    scores: list[str] = [],
    errors: bool = False,
    trace_tags: list[str] = [],
    queue: str = "",
    since: str = "",
    limit: int = 100,
    policy: str = "",
    guard: bool = False,
) -> State[Any]:
    """Turn production failures into tests that are shown to catch them.

    Args:
        failure: Ids or links of traces or threads, one to a line, or what went wrong in words.
        expected: What should have happened, in your words. A model drafts the assertion from it.
        assertions: One or two yes/no assertions, stored word for word (--assert). Empty: drafted.
        expected_output: The exact right output, if there is one.
        input: The input, as text or JSON, in place of the trace's.
        tags: Tags for the item (--tag). The tag safety puts it under the safety gate.
        fields: Extra data, each as KEY=VALUE, such as category=billing (--field).
        suite: The test suite. Empty: the project's regression suite.
        project: The Opik project. Empty: the trace's, else the configured one.
        intermittent: The failure comes and goes, so run it three times. Two must pass, or all
            of a safety item's.
        model: The model that drafts and judges. Empty: the policy's judge_model, else Opik's.
        no_proof: Do not check that the bad output fails the assertions.
        dry_run: Show what would be captured, and write nothing.
        update: If the item exists, change it to what this form says.
        turn: For a thread, the turn to capture, from 1. Zero: its last.
        scores: Select traces by score, each as NAME<VALUE, such as helpfulness<0.5 (--score).
        errors: Select traces that ended in an error.
        trace_tags: Select traces with all these tags (--trace-tag).
        queue: Select what is in the annotation queue of this name.
        since: Select by age, such as 12h or 7d, or from a date.
        limit: How many of the newest matches to take.
        policy: The policy file's path. Empty: the one this deployment was set up with.
        guard: The trace is a good one that must stay so. Prove that its output passes.
    """
    request = CaptureRequest(
        **{name: value for name, value in locals().items() if name != "policy"}
    )
    with secrets_from_blocks():
        try:
            batch = tasks.find_cases(request, load_policy(policy, gives_a_verdict=False))
            with secrets_from_blocks(*batch.model.key_names):
                batch = tasks.draft_and_prove(batch)
            result = tasks.read_back(tasks.store_items(batch))
        except Exception as error:
            result = not_captured(error)
    publish_report(outline(result))
    return final_state(outline(result), result, completed=result.status != "blocked")
