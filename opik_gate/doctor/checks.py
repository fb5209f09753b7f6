"""The checks that need no Prefect. None writes anything, unless a Slack post is asked for."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime

from opik_gate.doctor.result import Caution, Finding, check
from opik_gate.errors import Blocked, NothingToVerify
from opik_gate.judging.judge import Judge
from opik_gate.judging.model import Model
from opik_gate.nightly.steps import SUITES_AT_ONCE, find_suites
from opik_gate.opik_api.client import connect
from opik_gate.opik_api.concurrency import in_parallel
from opik_gate.opik_api.items import find_item
from opik_gate.opik_api.server import FIRST_WITH_WRITE_LOCK, server_version
from opik_gate.policy.load import LoadedPolicy, load_policy
from opik_gate.policy.model import PolicyDocument
from opik_gate.slack.blocks import Message, Piece
from opik_gate.slack.delivery import Busy, Slack
from opik_gate.text.addresses import as_id
from opik_gate.text.wording import counted
from opik_gate.verifying.steps import resolve_runs
from opik_gate.verifying.target import Target

_TEST_POST = "opik-gate can post here. Someone ran `opik-gate doctor --post`."


def essentials(policy_path: str, post: bool) -> list[Finding]:
    """With a fault in any of these, no night can be delivered."""
    return [
        check("Opik", _opik),
        check("Policy", lambda: _policy(load_policy(policy_path))),
        check("Slack", lambda: _slack(post)),
    ]


def suites(policy_path: str, projects: Sequence[str]) -> list[Finding]:
    policy = load_policy(policy_path)
    try:
        found = find_suites(projects, [], policy, wait=0)
        if missing := next((one.missing for one in found if one.missing), None):
            raise missing
    except Blocked as error:
        return [Finding("Suites", "fault", error.reason, error.next_step)]
    targets = [one.target for one in found]
    return [
        check("Waivers", lambda: _waivers(policy.rules, targets[0])),
        *in_parallel(lambda t: check(t.suite.name, lambda: _runs(t)), targets, SUITES_AT_ONCE),
    ]


def judges(policy_path: str, call: bool) -> list[Finding]:
    rules = PolicyDocument()
    with suppress(Blocked):  # the policy's own check says so
        rules = load_policy(policy_path).rules
    named = {one.judge_model for one in rules.suites.values() if one.judge_model}
    models = [Model(name) for name in sorted(named | {rules.judge_model or ""})]
    return [check("Judge", lambda model=model: _judge(model, call)) for model in models]  # type: ignore[misc]


def _opik() -> str:
    opik = connect()
    if not (version := server_version(opik)):
        return f"{opik.url} takes the key, and does not say which version it is."
    found = f"{opik.url}, version {'.'.join(map(str, version))}"
    if version < (2,):
        raise Blocked(f"{found}, has no test suites.", "Upgrade Opik to version 2.")
    if version < FIRST_WITH_WRITE_LOCK:
        raise Caution(
            f"{found}, can lose an item when two writers add to a suite at once.",
            "Upgrade Opik to 2.2.8 or later. Until then, capture checks for that and repairs it.",
        )
    return found


def _policy(policy: LoadedPolicy) -> str:
    if policy.path is None:
        raise Caution("There is no policy file, so the defaults apply.", "Run `opik-gate init`.")
    if not any(one.judge_validated for one in (policy.rules, *policy.rules.suites.values())):
        raise Caution(
            f"{policy.path} does not set judge_validated, so only a suite of checks can ship.",
            "Check the judge with `opik-gate check-judge SUITE`, and then set it.",
        )
    return str(policy.path)


def _slack(post: bool) -> str:
    slack = Slack()
    if not (slack.configured or post):
        raise Caution("It is not set up, so the digest is only printed.", "Set SLACK_WEBHOOK_URL.")
    if post:
        slack.post(Message(_TEST_POST, [[Piece(_TEST_POST)]]))
        return "It took a test message."
    try:
        slack.check()
    except Busy as error:
        raise Caution(error.reason, "Check it again later, with `opik-gate doctor`.") from None
    return f"It knows the {'token' if slack.threads else 'webhook'}. --post sends a test message."


def _waivers(rules: PolicyDocument, target: Target) -> str:
    waivers = [waiver for one in (rules, *rules.suites.values()) for waiver in one.waivers]
    for waiver in waivers:
        if not (as_id(waiver.item) and find_item(target.opik, waiver.item)):
            raise Caution(f"No suite has the item {waiver.item}.", "Correct or delete its waiver.")
        if waiver.expires < datetime.now(UTC).date():
            raise Caution(f"That of item {waiver.item} has expired.", "Renew or delete it.")
    return f"{counted(len(waivers), 'waiver')} in force"


def _runs(target: Target) -> str:
    try:
        choice = resolve_runs(target).choice
    except NothingToVerify as error:
        raise Caution(error.reason, error.next_step) from None
    candidate = choice.candidate
    if candidate.commit is None:
        raise Caution(
            f"Its newest run, {candidate.name}, names no commit, so a rerun looks like new code.",
            "Use `opik-gate run`, or put git_sha into the run's config.",
        )
    made = f"{candidate.created_at:%Y-%m-%d %H:%M} UTC"
    return f"{candidate.name}, of {made}, is compared with {choice.baseline.name}."


def _judge(model: Model, call: bool) -> str:
    if model.missing_key:
        raise Caution(
            f"{model.missing_key} is not set for {model.name}.",
            "Set that key wherever `run` or `capture` is used, unless every assertion is a check.",
        )
    if not call:
        return f"{model.name} has a key."
    Judge(model).try_model()
    if retired := model.retired_snapshot():
        raise Caution(
            f"{model.name} answers, but LiteLLM lists {retired} as retired.",
            "Name a current model as judge_model in the policy, and check it with `check-judge`.",
        )
    return f"{model.name} judged a sample."
