"""What a recorded verdict keeps of the fold, so that the next one starts from there."""

import zlib
from base64 import b64decode, b64encode
from collections.abc import Sequence, Set
from contextlib import suppress
from datetime import datetime

import msgspec
from msgspec import Struct

from opik_gate.decision.items import digest
from opik_gate.decision.reliability import TrialCount
from opik_gate.decision.runs import Run
from opik_gate.decision.standings import Standing
from opik_gate.policy.model import Policy

FORMAT = 1
_LONGEST = 100_000  # every list of the suite's runs carries it
_KEYS_THAT_MATTER = {"safety_tags", "run_tags", "main_branch", "scores"}


class Folded(Struct, frozen=True):
    """Enough of some runs to tell whether folding them again could give something else."""

    results: int
    acceptances: dict[str, datetime]
    policy: int

    @classmethod
    def of(cls, runs: Sequence[Run], policy: Policy) -> "Folded":
        return cls(
            sum(run.trial_count + run.judged_items for run in runs),
            {run.id: run.acceptance.at for run in runs if run.acceptance},
            digest(policy.model_dump_json(include=_KEYS_THAT_MATTER)),
        )

    def still_holds(self, runs: Sequence[Run], policy: Policy) -> bool:
        """Deleting runs does not undo it."""
        now, ids = Folded.of(runs, policy), {run.id for run in runs}
        left = {id_: at for id_, at in self.acceptances.items() if id_ in ids}
        return now.results <= self.results and (now.acceptances, now.policy) == (left, self.policy)


class Checkpoint(Struct, frozen=True):
    """The state just before its own run, which can therefore be accepted or verified again."""

    folded: Folded | None  # None if it is not of all main's runs up to there
    standings: dict[str, Standing | None]  # but for the items that simply pass; None if new
    trial_count: TrialCount
    failed: dict[str, bool]  # the items with a trial that its run failed or left unjudged: safety?
    never_failed_in_reruns: int = 0  # a digest of those safety items
    format: int = FORMAT

    def as_text(self) -> str:
        """Packed, since Opik would show each of its keys among the run's config."""
        text = b64encode(zlib.compress(msgspec.json.encode(self, order="deterministic"))).decode()
        return text if len(text) <= _LONGEST else ""


def digest_of(item_ids: Set[str]) -> int:
    return digest(" ".join(["items", *sorted(item_ids)]))


def checkpoint_of(run: Run) -> Checkpoint | None:
    """One that cannot be read costs only time."""
    if run.verdict and run.verdict.checkpoint:
        with suppress(ValueError, zlib.error, msgspec.DecodeError):
            text = zlib.decompress(b64decode(run.verdict.checkpoint))
            checkpoint = msgspec.json.decode(text, type=Checkpoint)
            return checkpoint if checkpoint.format == FORMAT else None
    return None


def newest_checkpoint(runs: Sequence[Run], policy: Policy) -> tuple[int, Checkpoint]:
    """With its run's place, from which the fold goes on. The runs are oldest first."""
    for place in reversed(range(len(runs))):
        checkpoint = checkpoint_of(runs[place])
        if checkpoint and checkpoint.folded and checkpoint.folded.still_holds(runs[:place], policy):
            return place, checkpoint
    return 0, Checkpoint(None, {}, TrialCount(), {})
