"""Suites and runs, and what a run's config says of its code."""

import json
import re
from datetime import datetime
from functools import cached_property
from typing import TYPE_CHECKING, Any

from msgspec import Struct

if TYPE_CHECKING:  # results name runs, and importing them must stay quick
    from opik_gate.policy.model import Policy

DETACHED = "detached"  # in a branch's place, when nothing shows that the commit is main's
NOT_PUSHED = "not pushed"
MODIFIED = "git_modified"  # in the config of a run of work that is not committed, or not pushed
_COMMIT_KEY = re.compile(r"(git)?(sha|commit|commitsha|commithash|commitid)|githash")
_SNAPSHOT_DATE = re.compile(r"[-@]\d{4}-?\d{2}-?\d{2}$")
_BRANCH_KEY = re.compile(r"(git)?branch")


class Suite(Struct, frozen=True):
    id: str
    name: str
    project_id: str | None = None
    tags: frozenset[str] = frozenset()
    latest_version: str | None = None
    plain: bool = False  # an ordinary dataset: its trials have scores instead of assertions


class RecordedVerdict(Struct, frozen=True):
    status: str
    baseline_id: str
    passed_gate: bool = False  # it is fit to be a baseline
    policy: Any = None  # the values that it was given under
    checkpoint: str = ""
    format: int = 2


class RecordedAcceptance(Struct, frozen=True):
    at: datetime
    # The failing safety items that it forgives. None: all of them, however they go on to fail.
    safety_items: frozenset[str] | None = frozenset()
    reason: str = ""
    on_any_branch: bool = False  # it counts for main, whatever its run's branch and tags


class Commit(Struct, frozen=True):
    sha: str
    time: int  # in seconds since 1970


class Origin(Struct, frozen=True, omit_defaults=True):
    """Which history a run belongs to, and where in it."""

    variant: str = ""
    committed_at: int | None = None
    left_main: Commit | None = None  # the newest commit of main that its code contains
    flow_run: str = ""  # the id of the one that asked for it, so that its retry finds it again


class SkippedRun(Struct, frozen=True):
    experiment_id: str
    name: str
    why: str


class HeldRun(Struct, frozen=True):
    """A hold of main, as its baseline remembers it if the run is deleted."""

    id: str
    committed_at: int = 0


class Run(Struct, frozen=True, dict=True):
    id: str
    name: str
    suite_id: str
    created_at: datetime
    version: str | None = None
    project_id: str | None = None
    config: dict[str, Any] = {}  # the user's keys only
    tags: frozenset[str] = frozenset()
    prompt_versions: frozenset[str] = frozenset()  # their ids
    prompts: dict[str, str] = {}  # the same, as each prompt's name and version
    status: str = "completed"
    regular: bool = True  # False for the trial runs that Opik's prompt optimizer makes
    trial_count: int = 0
    judged_items: int = 0
    none_passed: bool = False  # so those results may only be a judge's reports of its own failure
    p90_ms: float = 0  # Opik's own totals, which include the judge
    mean_cost: float = 0
    scores: frozenset[str] = frozenset()  # the names of its trials' scores
    verdict: RecordedVerdict | None = None
    acceptance: RecordedAcceptance | None = None
    origin: Origin = Origin()
    baseline_of_holds: frozenset[HeldRun] = frozenset()
    updated_at: datetime | None = None

    @property
    def label(self) -> str:
        return f"{self.name} ({self.id})"

    @property
    def order(self) -> tuple[datetime, str]:
        return self.created_at, self.id

    @cached_property
    def commit(self) -> str | None:
        return self._setting(_COMMIT_KEY)

    @cached_property
    def branch(self) -> str | None:
        name = (self._setting(_BRANCH_KEY) or "").removeprefix("refs/heads/")
        # A detached checkout calls itself HEAD, which names no branch.
        return None if name in ("", "HEAD") else name.removeprefix("origin/")

    @property
    def modified(self) -> bool:
        return MODIFIED in self.config

    @property
    def judge_model(self) -> str | None:
        named = self.config.get("judge_model")
        return named.strip() or None if isinstance(named, str) else None

    def comparable(self, other: "Run", policy: "Policy") -> bool:
        return policy.suite_growth == "compare" or self.version == other.version

    def same_code(self, other: "Run") -> bool:
        """A model or prompt can change under one commit, so all config but the branch counts."""
        return self.commit is not None and self._code == other._code

    @cached_property
    def _code(self) -> tuple[str, frozenset[str]]:
        config = {k: v for k, v in self.config.items() if not _BRANCH_KEY.fullmatch(_plain(k))}
        config.pop(MODIFIED, None)  # it says where the code is, as the branch does
        return json.dumps(config, sort_keys=True), self.prompt_versions

    def _setting(self, name: re.Pattern[str]) -> str | None:
        for key, value in self.config.items():
            if value and name.fullmatch(_plain(key)):
                return str(value).strip()
        return None


def same_model(one: str, other: str) -> bool:
    """A config says `openai/gpt-4o` where a span says `gpt-4o-2024-08-06`."""
    one, other = (name.strip().casefold().rpartition("/")[2] for name in (one, other))
    return one in (other, _SNAPSHOT_DATE.sub("", other)) or other == _SNAPSHOT_DATE.sub("", one)


def names_a_commit(key: str) -> bool:
    return bool(_COMMIT_KEY.fullmatch(_plain(key)))


def _plain(key: str) -> str:
    return re.sub(r"[\W_]", "", key).casefold()
