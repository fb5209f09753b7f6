import json
import os
import re
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import yaml
from typer.testing import CliRunner

import opik_gate
from opik_gate.cli.app import app
from tests.seed import SeededSuite, evaluators

ROOT = Path(__file__).parent.parent
BIN = Path(sys.executable).parent
EXIT_CODES = {"hold": 1, "needs_review": 3, "insufficient_evidence": 4, "blocked": 5}
SUITE = "support-bot-regressions"
SAFETY = {"data": {"tags": ["safety"]}}


def cli(*args, **env):
    return CliRunner().invoke(app, [str(arg) for arg in args], env=env, catch_exceptions=False)


def as_json(*args):
    run = cli(*args, "--format", "json")
    result = json.loads(run.stdout)
    assert run.exit_code == EXIT_CODES.get(result["status"], 0)
    return result


def write_policy(**keys):
    path = Path("opik-release-policy.yaml").absolute()
    path.write_text(yaml.safe_dump({"judge_validated": True} | keys, sort_keys=False))
    return path


def verify(*args, **policy):
    write_policy(**policy)
    return as_json("verify", *(args or ["suite"]))


def capture(*args):
    return as_json("capture", *args)


def stored(sandbox, name=SUITE):
    return list(sandbox.store.find_dataset(name).versions[-1].items.values())


def assert_catches(bad_app, fixed_app):
    """`run` fails every captured item on the one application, and passes it on the other."""
    write_policy(min_items=1, latency_p90_max_increase="off", tools={"*": "live"})
    failing = opik_gate.run(SUITE, app=bad_app, confirm=False)
    assert {item.outcome for item in failing.new_items} == {"failed"}, failing
    fixed = opik_gate.run(SUITE, app=fixed_app, confirm=False, verify=False)
    assert {item.outcome for item in fixed.new_items} == {"passed"}, fixed


def accepting(suite):
    """Gives a seeded suite the `accept` that the examples call."""

    def accept(run):
        assert as_json("accept", run, "--reason", "on purpose")["status"] == "accepted"

    suite.accept = accept
    return suite


def git(*args):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
    subprocess.run(["git", *identity, "-c", "commit.gpgsign=false", *args], check=True)


def row(result, name):
    return next(one for one in result["criteria"] if one["name"] == name)


def failed(result):
    return [one["name"] for one in result["criteria"] if not one["passed"]]


def ids(entries):
    return [entry["dataset_item_id"] for entry in entries]


def assert_blocked(result, reason, next_step=""):
    assert result["status"] == "blocked"
    assert reason in result["reason"]
    assert result["next_step"]
    assert next_step in result["next_step"]
    assert not result.get("criteria")


def failing(path_part, reply, times=10**9, method=None):
    """A fault that answers matching requests with `reply`, `times` times."""
    left = [times]

    def fault(request, serve):
        if path_part in request.path and method in (None, request.method) and left[0] > 0:
            left[0] -= 1
            return reply(serve) if callable(reply) else reply
        return serve()

    return fault


def until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.2)
    return value


def task_runs(prefect, state, count):
    """By name. They are recorded after the fact."""
    from prefect.client.schemas.filters import FlowRunFilter

    of_run = FlowRunFilter(id={"any_": [state.state_details.flow_run_id]})

    def finished():
        recorded = prefect.read_task_runs(flow_run_filter=of_run)
        runs = [run for run in recorded if run.state_type in ("COMPLETED", "FAILED")]
        return len(runs) >= count and {re.sub(r"-\w{3}$", "", run.name): run for run in runs}

    return until(finished)


@contextmanager
def background(program, *args, log="process.log", **options):
    """A process group that is asked to stop, then killed."""
    with open(log, "a") as output:
        process = subprocess.Popen(
            [BIN / program, *map(str, args)],
            stdout=output,
            stderr=output,
            start_new_session=True,
            # A test run that was started in the background ignores Ctrl-C, and passes that on.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
            **options,
        )
    try:
        yield process
    except BaseException:
        print(Path(log).read_text())
        raise
    finally:
        process.terminate()
        with suppress(subprocess.TimeoutExpired):
            process.wait(20)
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


SHOP = """
import os, time
from pathlib import Path

import opik
from opik import opik_context

with Path("imports.log").open("a") as log:
    print(os.getpid(), file=log)


@opik.track(type="llm", project_name="support-bot")
def answer(question):
    model = Path("model.log").read_text() if Path("model.log").exists() else "big"
    opik_context.update_current_span(model=model, provider="openai", total_cost=0.001)
    if question == "hang":
        Path("hanging.log").write_text(str(os.getpid()))
        time.sleep(600)
    return "right" if model == "big" else "wrong"
"""


def checkout_of_the_shop(**policy):
    """A repository whose application is right for as long as model.log says `big`, or is absent."""
    Path("shop.py").write_text(SHOP)
    Path(".gitignore").write_text("*.log\n__pycache__\n")
    write_policy(
        **{"app": "shop:answer", "min_items": 1, "latency_p90_max_increase": "off"} | policy
    )
    git("init", "-qb", "main"), git("add", "."), git("commit", "-qm", "first")


def suite_asking(sandbox, name, *questions, **options):
    check = evaluators('The response contains "right"')
    items = [{"data": {"input": one}, "evaluators": check} for one in questions or ["refund?"]]
    return SeededSuite(sandbox, name, items, **options)


def is_alive(pid):
    with suppress(FileNotFoundError, ProcessLookupError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    return False


def forget_suites(prefect):
    """Or a nightly would announce as deleted those of the sandbox before it was reset."""
    for variable in prefect.read_variables():
        prefect.delete_variable_by_name(variable.name)
