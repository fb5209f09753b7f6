"""An item as a report shows it: what it was asked, what it answered, and where to see more."""

from collections.abc import Mapping, Sequence
from typing import Literal

from msgspec.structs import asdict, astuple

from opik_gate.decision.comparison import Pair
from opik_gate.decision.items import CallShown, Item, ItemInRun, Trial
from opik_gate.decision.runs import Run
from opik_gate.opik_api.links import Links
from opik_gate.text.secrets import redactor
from opik_gate.text.wording import sentences
from opik_gate.verifying.result import RunNamed, ShownItem, ShownOutcome

_NO_RESULT = {"crashed": "The application crashed.", "unjudged": "It was not judged."}


class Cases:
    def __init__(
        self,
        links: Links,
        baseline: Run,
        candidate: Run,
        errors: Mapping[str, str],
        failed_in_reruns: Mapping[str, ItemInRun] = {},
        history: Sequence[Run] = (),
        by_scores: bool = False,
    ) -> None:
        self._links, self._baseline, self._candidate = links, baseline, candidate
        self._errors, self._failed_in_reruns = errors, failed_in_reruns
        self._runs = {run.id: run for run in (*history, candidate)}
        self._by_scores, self._redact = by_scores, redactor()

    def case(self, pair: Pair) -> ShownItem:
        item, trial, standing = pair.candidate, pair.candidate.trial_to_show, pair.standing
        last_passed = self._runs.get(standing.last_passed) if item.failing else None
        since = (
            self._runs.get(standing.failing_since or self._candidate.id) if last_passed else None
        )
        reason = trial.reason or sentences(_NO_RESULT.get(trial.outcome), self._errors.get(item.id))
        run = self._candidate
        if earlier := self._failed_in_reruns.get(item.id):
            run = earlier.run
            reason = f"It passed this time, but the same code failed it in {run.name}: {reason}"
        held_to = last_passed if last_passed and pair.regressed else self._baseline
        return ShownItem(
            dataset_item_id=item.id,
            input=item.input,
            assertion=trial.assertion or min(item.assertions, default=""),
            decided_by=self._decided_by(trial),
            reason=reason,
            baseline_output=self._output(pair.before),
            candidate_output=self._output(item),
            baseline_tool_calls=self._calls(pair.before),
            candidate_tool_calls=self._calls(item),
            url=self._links.row(item.id, held_to, run),
            trace_url=self._links.trace(run.project_id, trial.trace_id),
            safety=pair.safety,
            flaky=pair.flaky,
            last_passed=run_named(last_passed),
            failing_since=run_named(since),
        )

    def with_outcome(self, pair: Pair) -> ShownOutcome:
        return ShownOutcome(**asdict(self.case(pair)), outcome=pair.candidate.outcome)

    def _decided_by(self, trial: Trial) -> Literal["code", "model"] | None:
        if trial.outcome not in ("passed", "failed") or self._by_scores:
            return None
        return "code" if trial.assertion in trial.checks else "model"

    def _calls(self, item: Item | None) -> list[CallShown]:
        calls = item.trial_to_show.tool_calls if item else ()
        return [CallShown(*map(self._redact, astuple(call))) for call in calls]

    def _output(self, item: Item | None) -> str | None:
        text = item.trial_to_show.output_text if item else None
        return text and self._redact(text)


def run_named(run: Run | None) -> RunNamed | None:
    return RunNamed(run.id, run.name, run.commit) if run else None
