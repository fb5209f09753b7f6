"""The outline of a check of the judge."""

from opik_gate.reports.outline import Entry, Line, Outline, one_line, sections
from opik_gate.text.wording import counted
from opik_gate.tuning.agreement import Rate
from opik_gate.tuning.check_judge import JudgeCheck, JudgedTrial


def outline(check: JudgeCheck) -> Outline:
    table, met = check.confusion, "met" if check.meets_guidance else "not met"
    return Outline(
        status=check.status,
        title=f"{one_line(check.suite.name, 80)}: {counted(check.labels, 'label')} from people",
        facts=[
            f"Judge model: {check.judge_model or 'unknown'}",
            f"True-positive rate: {_rate(check.true_positive_rate)}",
            f"True-negative rate: {_rate(check.true_negative_rate)}",
            f"Cohen's kappa: {'undefined' if check.kappa is None else f'{check.kappa:.2f}'}",
            f"Opik's guidance, about 100 balanced labels and both rates above 90%, is {met}.",
        ],
        columns=["", "Judge passed", "Judge failed"],
        lines=[
            Line(["Person passed", str(table.true_positive), str(table.false_negative)]),
            Line(["Person failed", str(table.false_positive), str(table.true_negative)]),
        ],
        sections=sections(
            ("Disagreements", check.disagreements, _disagreement),
            ("Label these", check.to_label, _to_label),
        ),
        notes=[*check.notes, *check.policy_lines],
        next_step=check.next_step,
    )


def _rate(rate: Rate) -> str:
    if rate.rate is None:
        return "no labels"
    return f"{rate.rate:.1%} (95% interval {rate.low:.1%} to {rate.high:.1%})"


def _disagreement(trial: JudgedTrial) -> Entry:
    said = "Judge passed, person failed" if trial.judge_passed else "Judge failed, person passed"
    return Entry(
        f"{said}: {one_line(trial.assertion)}", [one_line(trial.reason, 300)], trial.trace_url
    )


def _to_label(trial: JudgedTrial) -> Entry:
    # The judge's decision is left out, so that it cannot sway the label.
    return Entry(one_line(trial.assertion), url=trial.trace_url)
