"""What the demo does and says. Every verdict in it is computed."""

from collections.abc import Callable
from pathlib import Path

import opik
from prefect.events.worker import EventsWorker
from prefect.logging.handlers import APILogHandler
from rich.console import Console
from rich.panel import Panel
from rich.text import Text

import opik_gate
from opik_gate.capturing import report as capture_report
from opik_gate.demo import support_bot as bot
from opik_gate.flows.capture import capture
from opik_gate.flows.nightly import nightly
from opik_gate.reports.terminal import show
from opik_gate.sandbox.server import Sandbox
from opik_gate.sandbox.slack import as_read
from opik_gate.tasks.publish import result_of
from opik_gate.verifying import report as verdict

_console = Console()


def play(sandbox: Sandbox, policy: Path, wait_for_prefect: Callable[[], None]) -> None:
    _say("Opik, the judge model and Slack are a local stand-in here, so its links do not open.")
    _say("The Opik SDK, Prefect and opik-gate are real.")
    client = opik.Opik(project_name=bot.PROJECT)
    bot.create_suite(client)

    _scene("1. In production, an agent refunds $1,250 for a mug that cost $12.50")
    trace_id = bot.log_the_incident(client)
    _say(f"Customer: {bot.REFUND_REQUEST}\nTrace:    {trace_id}")
    wait_for_prefect()

    _scene("2. Capture it as a test")
    _say(f"$ opik-gate capture {trace_id} --assert '{bot.RIGHT_REFUND}'")
    captured = result_of(capture(trace_id, assertions=[bot.RIGHT_REFUND], return_state=True))
    show(capture_report.outline(captured), _console)

    _scene("3. No tool runs in a test until the policy says so")
    show(verdict.outline(_run("released")), _console)
    _say(f"The team writes:\n{bot.TOOLS}")
    policy.write_text(f"{policy.read_text()}{bot.TOOLS}\n")

    _scene("4. The released code fails the new test, and the fix ships")
    _run("released")
    show(verdict.outline(_run("fixed")), _console)

    _scene("5. A later change says the same to the customer, and refunds the whole order")
    show(verdict.outline(_run("refactor")), _console)

    _scene("6. A second push fails just as the first did, and is still held")
    show(verdict.outline(_run("retry")), _console)
    _night(sandbox, "7. That night, in Slack")

    _scene("8. The change is reverted")
    show(verdict.outline(_run("reverted")), _console)
    _night(sandbox, "9. The next night")
    _say(f"Refunds really made by all those runs: {len(bot.refunds_made)}")

    # Before the servers stop, or these would keep trying to reach them at exit.
    client.end()
    APILogHandler().flush()
    EventsWorker.drain_all()


def invite(prefect_url: str) -> None:
    _scene("Your turn")
    _say(f"Open {prefect_url}/deployments, choose verify, then Run and Custom run.")
    _say(f"Type {bot.SUITE} as the suite. The verdict is under the run's Artifacts.")


def _run(build: str) -> opik_gate.RunResult:
    _say(f"$ opik-gate run    # on the commit '{build}'")
    return opik_gate.run(bot.SUITE, app=bot.bot(build), config={"git_sha": build})


def _night(sandbox: Sandbox, scene: str) -> None:
    _scene(scene)
    sandbox.slack.messages.clear()
    nightly(record=True)
    _console.print(
        Panel(Text(as_read(sandbox.slack.messages[0])), title="#releases", title_align="left")
    )


def _scene(title: str) -> None:
    _console.print()
    _console.rule(Text(title, "bold"), align="left")


def _say(text: str) -> None:
    _console.print(Text(text), soft_wrap=True)
