"""A replayed history, as an outline and as one self-contained page."""

from collections import Counter
from collections.abc import Callable

from opik_gate.reports.outline import Entry, Line, Outline, one_line, printable, sections
from opik_gate.tuning.history import History, PastItem, PastRun
from opik_gate.wording import counted, percent

_GRID_ITEMS = 200
_TRENDS: dict[str, tuple[Callable[[PastRun], float | None], Callable[[float], str]]] = {
    "Pass rate": (lambda run: run.pass_rate, percent),
    "p90 latency": (lambda run: run.latency_p90_ms, "{:,.0f} ms".format),
    "Cost per trial": (lambda run: run.cost_per_trial, "${:.3g}".format),
}


def outline(history: History) -> Outline:
    name = one_line(history.suite.name, 80)
    tally = Counter(run.status for run in history.runs if run.status != "listed")
    verdicts = ", ".join(f"{count} {status}" for status, count in tally.most_common())
    failures = ", ".join(f"{name} {n}" for name, n in history.criteria_failures.items() if n)
    return Outline(
        status="history",
        title=f"{name}, {counted(len(history.runs), 'run')}: {verdicts}",
        facts=[*_trends(history), f"Times each criterion failed: {failures or 'none did'}"],
        columns=["Run", "Made", "Pass rate", "p90", "Cost", "Verdict"],
        lines=[
            Line(
                [one_line(run.name, 20), f"{run.created_at:%Y-%m-%d}", *_figures(run), run.status],
                one_line(run.reason or ", ".join(run.failed), 200),
            )
            for run in history.runs
        ],
        sections=sections(("Items that flip most", history.most_flipped, _flipper)),
        notes=[
            f"Latency and cost are of the {history.measure}.",
            f"Policy: {history.policy.path or 'the defaults'}",
        ],
    )


def page(history: History) -> str:
    from jinja2 import Environment, PackageLoader

    environment = Environment(
        loader=PackageLoader("opik_gate.tuning", "."),
        autoescape=True,
        finalize=lambda value: printable(value) if type(value) is str else value,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return environment.get_template("history.html").render(
        history=history,
        outline=outline(history),
        charts={title: _chart(history, title) for title in _TRENDS},
        grid=[(_item_name(item), item) for item in history.items[:_GRID_ITEMS]],
    )


def _chart(history: History, title: str) -> str | None:
    """An SVG data URI. It holds only numbers and our own words."""
    import pygal

    figure, show = _TRENDS[title]
    values = [figure(run) for run in history.runs]
    if not (known := [value for value in values if value is not None]):
        return None
    style = pygal.style.Style(
        background="transparent",
        plot_background="transparent",
        colors=("#2563eb",),
        font_family="system-ui, sans-serif",
        label_font_size=13,
        major_label_font_size=13,
    )
    chart = pygal.Line(
        style=style,
        js=[],
        width=520,
        height=260,
        show_legend=False,
        value_formatter=show,
        range=(0, 1 if title == "Pass rate" else max(known) * 1.1),
        max_scale=6,
        x_labels=[str(number) for number in range(1, len(values) + 1)],
        x_labels_major_count=8,
        show_minor_x_labels=False,
        truncate_label=-1,
    )
    chart.add(title, values)
    return str(chart.render_data_uri())


def _figures(run: PastRun) -> list[str]:
    shown = ((figure(run), show) for figure, show in _TRENDS.values())
    return ["" if value is None else show(value) for value, show in shown]


def _trends(history: History) -> list[str]:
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
