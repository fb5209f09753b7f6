"""`opik-gate verify` against the SDK procedure, and through the flow."""

import sys
from collections.abc import Callable
from math import isclose

from benchmarks.timing import GATE, HERE, Scoreboard, Timing, in_turn, set_policy
from opik_gate.sandbox.server import Sandbox
from tests.seed import SeededSuite

SDK = [sys.executable, "-P", str(HERE / "sdk_procedure.py"), "suite", "support-bot"]
FLOW = [sys.executable, "-P", str(HERE / "run_flow.py"), "suite"]
VERIFY = [*GATE, "verify", "suite", "--format", "json"]


def seed(sandbox: Sandbox, items: int, trials: int, past: int = 20, **candidate) -> SeededSuite:
    sandbox.reset()
    set_policy()
    return with_history(SeededSuite(sandbox, items=items, trials=trials), past, **candidate)


def with_history(suite: SeededSuite, past: int = 20, **candidate) -> SeededSuite:
    """Five items have always failed. The candidate fixes two of them and breaks another."""
    suite.clock -= 86_400 * 30
    for number in range(past):
        old = {"metadata": {"git_sha": f"old-{number}"}, "output": candidate.get("output")}
        # Only the oldest run and the baseline are measured, and the rest would fill the memory.
        measured = number in (0, past - 1) or len(suite.item_ids) <= 1000
        suite.run(dict.fromkeys(range(5), "F"), spans=measured, **old)
    if "output" in candidate:
        candidate["output"] += "!"
    suite.run(dict.fromkeys([0, 1, 2, 7], "F"), metadata={"git_sha": "new"}, **candidate)
    return suite


def against_sdk(
    board: Scoreboard, case: str, times: float, flow: bool = False, rounds: int = 3
) -> Timing:
    sdk, ours, *others = in_turn(SDK, VERIFY, *([FLOW] if flow else []), rounds=rounds)
    assert ours.result["status"] == sdk.result["status"] == "hold", ours.output[:2000]
    for name, figure in sdk.result["evidence"].items():
        assert isclose(ours.result["evidence"][name], figure, abs_tol=1e-12), name
    ratio = sdk.seconds / ours.seconds
    measured = (
        f"{ours.seconds:.2f} s, {ours.megabytes:.0f} MB; "
        f"SDK {sdk.seconds:.1f} s, {sdk.megabytes:.0f} MB: {ratio:.1f}× faster"
    )
    board.add(case, measured, f"{times:g}×, under 500 MB", ratio >= times and ours.megabytes < 500)
    for through_flow in others:
        assert through_flow.result == ours.result
        extra = through_flow.seconds - ours.seconds
        board.add(f"{case}, through the flow", f"{extra:+.1f} s", "at most +3 s", extra <= 3)
    return ours


def small(sandbox: Sandbox, board: Scoreboard) -> None:
    seed(sandbox, 24, 1)
    against_sdk(board, "verify 24 × 1", 5, flow=True)
    seed(sandbox, 1000, 3)
    against_sdk(board, "verify 1,000 × 3", 3, flow=True)


def large(sandbox: Sandbox, board: Scoreboard) -> None:
    seed(sandbox, 10_000, 3)
    against_sdk(board, "verify 10,000 × 3", 3, flow=True, rounds=1)


def huge(sandbox: Sandbox, board: Scoreboard) -> None:
    timings = []
    for items in (10_000, 100_000):
        seed(sandbox, items, 3, past=1)
        timings += in_turn(VERIFY, rounds=1)
        assert timings[-1].result["evidence"]["items"] == items
    one, ten = timings
    time, memory = ten.seconds / one.seconds, ten.megabytes / one.megabytes
    measured = f"{ten.seconds:.1f} s, {ten.megabytes:.0f} MB: {time:.1f}× and {memory:.1f}×"
    board.add("verify 100,000 × 3", measured, "at most 12× of 10,000 × 3", max(time, memory) <= 12)


def _busy_project(sandbox: Sandbox) -> None:
    suite = seed(sandbox, 1000, 3, past=1)
    start = suite.clock - 640
    SeededSuite(sandbox, "other", 1000, trials=3).run(at=start)
    production = SeededSuite(sandbox, "production", 20_000)
    for trace in production.traces(production.run(at=start, ms=300, judge_ms=200)):
        for span in sandbox.store.spans[trace].values():
            span["source"] = "sdk"


def shapes(sandbox: Sandbox, board: Scoreboard) -> None:
    cases: dict[str, Callable[[], object]] = {
        "10,000 × 3, every item regresses": lambda: seed(sandbox, 10_000, 3, past=1, default="F"),
        "24 × 1, 2,000 runs": lambda: seed(sandbox, 24, 1, past=1999),
        "1,000 × 3, 138,000 other spans meanwhile": lambda: _busy_project(sandbox),
        "1,000 × 3, outputs of 50 kB": lambda: seed(
            sandbox, 1000, 3, past=1, output="word " * 10_000
        ),
    }
    for case, prepare in cases.items():
        prepare()
        against_sdk(board, f"verify {case}", 2, rounds=1)
