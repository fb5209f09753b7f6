"""Which code a run is of."""

import os
import subprocess
from collections.abc import Iterable, Sequence, Set
from hashlib import sha256
from pathlib import Path

from opik_gate.decision.runs import DETACHED, MODIFIED

_OF_A_PULL_REQUEST = ("GITHUB_HEAD_REF", "CI_MERGE_REQUEST_SOURCE_BRANCH_NAME")
# The commit that the CI service started the job for, and that commit's branch.
_OF_THE_JOB = {"GITHUB_SHA": "GITHUB_REF_NAME", "CI_COMMIT_SHA": "CI_COMMIT_REF_NAME"}


def describe_checkout(main_branches: Sequence[str]) -> dict[str, str]:
    """Empty outside a git repository and a CI job."""
    commit = _git("rev-parse", "--verify", "HEAD").decode().strip() or _first_set(_OF_THE_JOB)
    found = {"git_sha": commit, "git_branch": _branch(commit, main_branches)}
    return {key: value for key, value in found.items() if value}


def uncommitted_changes(imported: Set[str]) -> dict[str, str]:
    """A digest. What a run leaves behind must not change it, or a retry would be other code."""
    changes = [_git("diff", "--no-ext-diff", "--binary", "HEAD")]
    sources = set(map(os.path.realpath, imported))
    for name in _git("ls-files", "-z", "--others", "--exclude-standard", ":/").split(b"\0"):
        if (path := os.path.realpath(os.fsdecode(name))) in sources:
            changes.append(name + sha256(Path(path).read_bytes()).digest())
    if not any(changes):
        return {}
    found = {"git_changes": sha256(b"".join(changes)).hexdigest()[:12]}
    # What a CI job changes is part of its build, and is the same for everyone.
    in_ci = _first_set(["CI", "TF_BUILD", *_OF_THE_JOB]).casefold() not in ("", "0", "false")
    return found if in_ci else found | {MODIFIED: "locally"}


def _branch(commit: str, main_branches: Sequence[str]) -> str:
    if proposed := _first_set(_OF_A_PULL_REQUEST):
        # A pull request from a fork's main must not enter this repository's main's history.
        return f"fork/{proposed}" if proposed.casefold() in main_branches else proposed
    if own := _git("branch", "--show-current").decode().strip():
        return own
    # A job that a comment started is main's, whatever it goes on to check out.
    jobs = [branch for sha, branch in _OF_THE_JOB.items() if os.environ.get(sha) == commit]
    return _first_set(jobs) or _main_branch_here(main_branches) or (commit and DETACHED)


def _main_branch_here(main_branches: Sequence[str]) -> str:
    """Only at its tip: an older commit, as in a bisection, says nothing of main today."""
    refs = _git("for-each-ref", "--points-at=HEAD", "--format=%(refname)").decode().split()
    names = (ref.removeprefix("refs/heads/").removeprefix("refs/remotes/origin/") for ref in refs)
    return next((name for name in names if name.casefold() in main_branches), "")


def _first_set(names: Iterable[str]) -> str:
    return next(filter(None, map(os.environ.get, names)), "")


def _git(*arguments: str) -> bytes:
    try:
        return subprocess.run(["git", *arguments], capture_output=True, check=True).stdout
    except (OSError, subprocess.CalledProcessError):
        return b""
