"""Doctor's checks, with Prefect's own and with the secrets that a flow would find in its blocks."""

from contextlib import ExitStack

from opik_gate.tasks.connection import check_prefect
from opik_gate.tasks.secrets import secrets_from_blocks
from prefect.settings import get_current_settings

from opik_gate.doctor import checks
from opik_gate.doctor.result import Finding, check
from opik_gate.judging.model import JUDGE_KEYS
from opik_gate.slack.delivery import SECRETS


def examine(
    policy: str, projects: list[str], post: bool, call_judge: bool
) -> tuple[list[Finding], list[Finding]]:
    """The checks that every night depends on, and the others."""
    prefect, refused = check("Prefect", check_prefect), []
    with ExitStack() as stack:
        if prefect.state == "ok" and get_current_settings().api.url:
            refused = stack.enter_context(secrets_from_blocks(*SECRETS, *JUDGE_KEYS))
        opik, rules, slack = checks.essentials(policy, post)
        others = [Finding("Secrets", "warning", one.reason, one.next_step) for one in refused[:1]]
        others += checks.judges(policy, call_judge)
        if "fault" not in (opik.state, rules.state):
            others += checks.suites(policy, projects)
    return [opik, rules, slack, prefect], others
