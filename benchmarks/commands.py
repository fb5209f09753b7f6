"""The other commands."""

import json
import time

from benchmarks.timing import (
    GATE,
    Scoreboard,
    in_turn,
    once,
    pause_for_prefect,
    set_policy,
    start_afresh,
)
from benchmarks.verify import with_history
from opik_gate.sandbox.server import Sandbox
from tests.seed import SeededSuite, production_trace


def usage(sandbox: Sandbox, board: Scoreboard) -> None:
    [timing] = in_turn([*GATE, "--help"], rounds=9)
    assert "verify" in timing.output
    board.add("`--help`", f"{timing.seconds:.2f} s", "under 0.3 s", timing.seconds < 0.3)


def capture(sandbox: Sandbox, board: Scoreboard) -> None:
    sandbox.reset()

    def into(items: int):
        suite = SeededSuite(sandbox, f"of-{items}", items)
        options = ["--suite", suite.name, "--expected-output", "right", "--format", "json"]
        return lambda: [*GATE, "capture", production_trace(sandbox, "q", "wrong"), *options]

    few, many = in_turn(into(10), into(10_000), rounds=3)
    assert few.result["status"] == many.result["status"] == "captured"
    measured = f"{few.seconds:.2f} s and {many.seconds:.2f} s"
    met = abs(many.seconds / few.seconds - 1) <= 0.2
    board.add("capture into 10 and 10,000 items", measured, "within 20%", met)

    sandbox.reset()
    sandbox.model_seconds = 0.2
    for number in range(100):
        feedback = [{"name": "helpful", "value": 0, "reason": "It should say right"}]
        production_trace(sandbox, f"q{number}", "wrong", name="answer", feedback_scores=feedback)
    selection = ["--score", "helpful<1", "--project", "support-bot", "--format", "json"]
    suites = (f"suite-{number}" for number in range(4))
    [timing] = in_turn(lambda: [*GATE, "capture", *selection, "--suite", next(suites)])
    sandbox.model_seconds = 0
    assert [one["proof"] for one in timing.result["results"]] == ["fails_on_trace"] * 100
    case = "capture 100 traces, with a model that takes 0.2 s"
    board.add(case, f"{timing.seconds:.1f} s", "under 10 s", timing.seconds < 10)


def history(sandbox: Sandbox, board: Scoreboard) -> None:
    for runs, items, limit, seconds in ((30, 24, None, 3), (30, 24, 30, 3), (100, 500, None, 15)):
        sandbox.reset()
        set_policy()
        sandbox.store.requests_a_minute = limit
        with_history(SeededSuite(sandbox, items=items), runs - 1)
        [timing] = in_turn(
            [*GATE, "history", "suite", "--format", "json"], rounds=3 if runs < 100 else 1
        )
        assert len(timing.result["runs"]) == runs
        case = f"history, {runs} runs of {items}" + (", 30 span reads a minute" if limit else "")
        board.add(case, f"{timing.seconds:.1f} s", f"within {seconds} s", timing.seconds <= seconds)


def status(sandbox: Sandbox, board: Scoreboard) -> None:
    sandbox.reset()
    set_policy()
    for number in range(50):
        with_history(SeededSuite(sandbox, f"suite-{number}", 50, f"project-{number}"))
    [timing] = in_turn([*GATE, "status", "--format", "json"], rounds=1)
    assert [result["status"] for result in timing.result["results"]] == ["hold"] * 50
    board.add(
        "status, 50 suites of 50", f"{timing.seconds:.1f} s", "within 30 s", timing.seconds <= 30
    )


def nightly(sandbox: Sandbox, board: Scoreboard) -> None:
    for count, limit, seconds in ((20, None, 60), (20, 30, 120), (200, None, 90)):
        sandbox.reset()
        set_policy()
        sandbox.store.requests_a_minute = limit
        for number in range(count):
            suite = SeededSuite(sandbox, f"suite-{number}", 50, f"project-{number}", trials=3)
            suite.run(), suite.run({0: "F"} if number % 10 == 0 else {})
        start_afresh()
        pause_for_prefect()
        began, posted = time.monotonic(), []

        def note_posts(request, serve, began=began, posted=posted):
            posted += [time.monotonic() - began] * ("/slack/" in request.path)
            return serve()

        sandbox.fault = note_posts
        timing = once([*GATE, "nightly", "--record", "--all-projects", "--format", "json"])
        statuses = [result["status"] for result in timing.result["results"]]
        assert statuses == ["hold"] * (count // 10) + ["ship"] * (count * 9 // 10), json.dumps(
            statuses
        )
        assert timing.result["slack"] == "sent"
        case = f"nightly, {count} suites of 50 × 3" + (", 30 span reads a minute" if limit else "")
        measured = f"digest after {posted[0]:.1f} s, its details after {timing.seconds:.1f} s"
        board.add(case, measured, f"within {seconds} s", posted[0] <= seconds)
