from typing import Any

from opik_gate.tasks import capture as tasks
from opik_gate.tasks.publish import final_state, publish_report, run_name
from opik_gate.tasks.secrets import secrets_from_blocks
from prefect import flow
from prefect.client.schemas.objects import State

from opik_gate.capturing.model import Model
from opik_gate.capturing.report import outline
from opik_gate.capturing.request import Request
from opik_gate.capturing.result import not_captured


@flow(name="opik-gate-capture", flow_run_name=run_name("capture", "failure"), persist_result=False)
def capture(
    failure: str,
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
) -> State[Any]:
    """Turn one production failure into a test that is shown to catch it.

    Args:
        failure: A trace's id, a link to it, or a description of what went wrong.
        expected: What should have happened, in your words. A model drafts the assertion from it.
        assertions: One or two yes/no assertions, stored word for word. Empty: drafted.
        expected_output: The exact right output, if there is one.
        input: The prompt, if there is no trace or it recorded none.
        tags: Tags for the item. The tag safety puts it under the safety gate.
        fields: Extra data, each as KEY=VALUE, such as category=billing.
        suite: The test suite. Empty: the project's regression suite.
        project: The Opik project. Empty: the trace's, else the configured one.
        intermittent: The failure comes and goes, so run the item three times and require two.
        model: The model that drafts and judges. Empty: the default of Opik's judge.
        no_proof: Do not check that the bad output fails the assertions.
        dry_run: Show what would be captured, and write nothing.
    """
    request = Request(
        failure=failure,
        expected=expected,
        assertions=assertions,
        expected_output=expected_output,
        input=input,
        tags=tags,
        fields=fields,
        suite=suite,
        project=project,
        intermittent=intermittent,
        model=model,
        no_proof=no_proof,
        dry_run=dry_run,
    )
    with secrets_from_blocks(*Model(model).key_names):
        try:
            case = tasks.find_case(request)
            if not (result := tasks.already_captured(case)):
                test = tasks.prove(case, tasks.get_assertions(case))
                result = tasks.read_back(case, test, tasks.store_item(case, test))
        except Exception as error:
            result = not_captured(error)
    publish_report("capture", outline(result))
    return final_state(outline(result), result, completed=result.status != "blocked")
