"""What loading asks about one suite. Opik answers it, or a test's tables do."""

from collections.abc import Mapping, Sequence, Set
from typing import Protocol

from opik_gate.decision.figures import Spans
from opik_gate.decision.items import Reading, Trial
from opik_gate.decision.runs import Run


class Source(Protocol):
    cheap_trials: int  # so many more add little to a query's time

    def read(self, runs: Sequence[Run]) -> list[Reading]:
        """Each run in full."""

    def read_items(self, runs: Sequence[Run], item_ids: Set[str], of: Run) -> list[Reading]:
        """At least these items, as each run met them. `of` is the candidate."""

    def sample(self, run: Run) -> Reading:
        """Enough of a run's items to measure it by: those with the highest ids."""

    def tags(self, run: Run) -> Mapping[str, frozenset[str]]:
        """Of each item in the run's suite version, whether it ran or not."""

    def tags_since(self, run: Run) -> Mapping[str, frozenset[str]]:
        """Each item's present tags, if the suite has changed since the run."""

    def spans(self, readings: Sequence[Reading], insist: bool) -> list[Spans]:
        """Empty for a run that logged none. To `insist` is to search again for missing ones."""

    def judge_model(self, reading: Reading) -> str | None: ...

    def judge_error(self, reading: Reading, trial: Trial) -> str:
        """Why the judge left this trial undecided, or an empty string."""

    def exceptions(self, trace_ids: Sequence[str]) -> list[str]:
        """What each crashed trial raised, or an empty string."""
