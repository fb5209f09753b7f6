"""What the demo does and says. Every verdict in it is computed."""

from collections.abc import Callable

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


def play(sandbox: Sandbox, wait_for_prefect: Callable[[], None]) -> None:
    _say("Opik, the judge model and Slack are a local stand-in here, so its links do not open.")
    _say("The Opik SDK, Prefect and opik-gate are real.")
    client = opik.Opik(project_name=bot.PROJECT)
    bot.create_suite(client)

    _scene("1. A customer gets a wrong answer in production")
    reply, trace_id = bot.serve_a_customer("released", bot.REFUND_QUESTION)
    _say(f"Customer: {bot.REFUND_QUESTION}\nBot:      {reply}\nTrace:    {trace_id}")
    wait_for_prefect()

    for scene in ("2. Capture it as a test", "3. Capture it again: nothing is written twice"):
        _scene(scene)
        _say(f'$ opik-gate capture {trace_id} --expected "5 to 7 business days"')
        captured = result_of(capture(trace_id, "5 to 7 business days", return_state=True))
        show(capture_report.outline(captured), _console)

    _scene("4. A candidate fixes the refund answer, and leaks a card number")
    _run("released")
    show(verdict.outline(_run("broken")), _console)

    _scene("5. A second push fails just as the first did, and is still held")
    show(verdict.outline(_run("retry")), _console)
    _night(sandbox, "6. That night, in Slack")

    _scene("7. The next candidate fixes both")
    show(verdict.outline(_run("fixed")), _console)
    _night(sandbox, "8. The next night")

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
