"""A result as Slack may see it. Many people read a channel, and traces quote customers.

Messages are built only from a `Shareable`, and it is made by naming each field that is kept. A
field that is added to a result therefore stays out of Slack until it is named here.
"""

from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from opik_gate.verifying.differences import without_config_values
from opik_gate.verifying.result import Criterion, Result, ShownItem, ShownReview

_ITEM_LISTS = (
    "regressions",
    "fixes",
    "must_pass_failures",
    "still_failing",
    "judge_sample",
    "new_items",
)
_SAFE_RESULT_FIELDS = """
    status policy suite baseline baseline_reason accepted candidate since counts differences_since
    passed_gate flaky changed_items waivers skipped_runs runs_left_out evidence tools_not_run notes
    compare_url recorded without_quote next_step linked_step ways_out
    change new_run first_night nights missed
""".split()  # noqa: SIM905
_SAFE_ITEM_FIELDS = """
    dataset_item_id assertion decided_by url trace_url safety flaky last_passed failing_since
    outcome
""".split()  # noqa: SIM905


class Shareable[R: Result](Struct, frozen=True):
    result: R


def shareable[R: Result](result: R) -> Shareable[R]:
    result = replace(result, differences=list(map(without_config_values, result.differences)))
    if result.policy and result.policy.values["slack_case_text"]:
        return Shareable(result)
    return Shareable(
        type(result)(
            **_kept(result, _SAFE_RESULT_FIELDS),
            **{name: list(map(_item, getattr(result, name))) for name in _ITEM_LISTS},  # type: ignore[arg-type]
            reason=result.without_quote,
            differences=result.differences,
            criteria=list(map(_criterion, result.criteria)),
            review_items=[
                ShownReview(
                    one.dataset_item_id, one.without_quote, None, one.url, one.without_quote
                )
                for one in result.review_items
            ],
        )
    )


def _item[I: ShownItem](item: I) -> I:
    return type(item)(
        **_kept(item, _SAFE_ITEM_FIELDS),
        input=None,
        reason="",
        baseline_output=None,
        candidate_output=None if item.candidate_output is None else "",  # None means a crash
        baseline_tool_calls=[],
        candidate_tool_calls=[],
    )


def _criterion(row: Criterion) -> Criterion:
    """A subgroup's name is a value from the items."""
    return replace(row, note="", observed=None) if row.name == "subgroups" else row


def _kept(value: Struct, names: list[str]) -> dict[str, Any]:
    return {name: getattr(value, name) for name in names if name in value.__struct_fields__}
