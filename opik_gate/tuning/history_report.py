"""A replayed history, as an outline and as one self-contained page."""

from collections import Counter
from collections.abc import Callable

from opik_gate.reports.html import render
from opik_gate.reports.outline import Entry, Line, Outline, one_line, sections
from opik_gate.text.wording import counted, dollars, milliseconds, percent
from opik_gate.tuning.history import PastItem, PastRun, Replay

_GRID_ITEMS = 200
_TRENDS: dict[str, tuple[Callable[[PastRun], float | None], Callable[[float], str]]] = {
    "Pass rate": (lambda run: run.pass_rate, percent),
    "p90 latency": (lambda run: run.latency_p90_ms, milliseconds),
    "Cost per trial": (lambda run: run.cost_per_trial, dollars),
}


def outline(history: Replay) -> Outline:
    name = one_line(history.suite.name, 80)
    tally = Counter(run.status for run in history.runs if run.status != "listed")
    verdicts = ", ".join(
        f"{count} {status.replace('_', ' ')}" for status, count in tally.most_common()
    )
    failures = ", ".join(f"{name} {n}" for name, n in history.criteria_failures.items() if n)
    measured = "application" if history.measure == "app" else "whole trace"
    return Outline(
        status="history",
        title=f"{name}, {counted(len(history.runs), 'run')}: {verdicts}",
        facts=[*_trends(history), f"Times each criterion failed: {failures or 'none did'}"],
        columns=["Verdict", "Run", "Made", "Pass rate", "p90", "Cost"],
        lines=[
            Line(
                [run.status, one_line(run.name, 20), f"{run.created_at:%Y-%m-%d}", *_figures(run)],
                one_line(run.reason or "", 200),
            )
            for run in history.runs
        ],
        sections=sections(("Items that flip most", history.most_flipped, _flipper)),
        notes=[
            f"Latency and cost are of the {measured}.",
            f"Policy: {history.policy.path or 'the defaults'}",
        ],
    )


def page(history: Replay) -> str:
    return render(
        "tuning/history.html",
        history=history,
        outline=outline(history),
        charts={title: _chart(history, title) for title in _TRENDS},
        grid=[(_item_name(item), item) for item in history.items[:_GRID_ITEMS]],
    )


def _chart(history: Replay, title: str) -> dict[str, object] | None:
    """The label at its top, and each run's point in a box of 360 by 100."""
    figure, show = _TRENDS[title]
    known = {n: value for n, run in enumerate(history.runs) if (value := figure(run)) is not None}
    if not known:
        return None
    top, step = 1 if title == "Pass rate" else max(known.values()), 360 / (len(history.runs) - 1)
    points = [
        (round(n * step, 1), round(100 - 100 * value / top, 1), f"Run {n + 1}: {show(value)}")
        for n, value in known.items()
    ]
    return {"top": show(top), "points": points}


def _figures(run: PastRun) -> list[str]:
    shown = ((figure(run), show) for figure, show in _TRENDS.values())
    return ["" if value is None else show(value) for value, show in shown]


def _trends(history: Replay) -> list[str]:
    lines = []
    for title, (figure, show) in _TRENDS.items():
        if known := [value for run in history.runs if (value := figure(run)) is not None]:
            first, last = known[0], known[-1]
            change = f" ({last / first - 1:+.0%})" if title != "Pass rate" else ""
            lines.append(f"{title}, first run to last: {show(first)} → {show(last)}{change}")
    return lines


def _item_name(item: PastItem) -> str:
    return item.dataset_item_id if item.input is None else one_line(item.input, 80)


def _flipper(item: PastItem) -> Entry:
    return Entry(f"{counted(item.flips, 'flip')}: {_item_name(item)}", [item.outcomes[-60:]])
