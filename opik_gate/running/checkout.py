"""Which code a run is of."""

import os
import subprocess
from collections.abc import Sequence
from hashlib import sha256
from pathlib import Path

_OF_A_PULL_REQUEST = ("GITHUB_HEAD_REF", "CI_MERGE_REQUEST_SOURCE_BRANCH_NAME")
_OF_A_DETACHED_CHECKOUT = ("GITHUB_REF_NAME", "CI_COMMIT_REF_NAME")


def describe_checkout(main_branches: Sequence[str]) -> dict[str, str]:
    """Empty outside a git repository."""
    commit = _git("rev-parse", "--verify", "HEAD").decode().strip()
    found = {"git_sha": commit, "git_branch": _branch(main_branches)}
    found["git_changes"] = _uncommitted_changes() if commit else ""
    return {key: value for key, value in found.items() if value}


def _branch(main_branches: Sequence[str]) -> str:
    if proposed := _first_set(_OF_A_PULL_REQUEST):
        # A pull request from a fork's main must not enter this repository's main's history.
        return f"fork/{proposed}" if proposed.casefold() in main_branches else proposed
    return _git("branch", "--show-current").decode().strip() or _first_set(_OF_A_DETACHED_CHECKOUT)


def _uncommitted_changes() -> str:
    """A digest. Running the suite must not change it, or a retry would look like other code."""
    changes = [_git("diff", "--no-ext-diff", "--binary", "HEAD")]
    for name in _git("ls-files", "-z", "--others", "--exclude-standard", ":/").split(b"\0"):
        path = Path(os.fsdecode(name))
        # An empty file is most likely where the shell is about to put this run's report.
        if path.is_file() and path.stat().st_size and "__pycache__" not in path.parts:
            changes.append(name + sha256(path.read_bytes()).digest())
    return sha256(b"".join(changes)).hexdigest()[:12] if any(changes) else ""


def _first_set(names: Sequence[str]) -> str:
    return next(filter(None, map(os.environ.get, names)), "")


def _git(*arguments: str) -> bytes:
    try:
        return subprocess.run(["git", *arguments], capture_output=True, check=True).stdout
    except (OSError, subprocess.CalledProcessError):
        return b""
