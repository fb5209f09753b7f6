"""Which code a run is of."""

import os
import subprocess
from collections.abc import Iterable, Sequence, Set
from hashlib import sha256
from pathlib import Path
from textwrap import shorten

from opik_gate.decision.runs import DETACHED, MODIFIED, NOT_PUSHED, Commit, Origin
from opik_gate.errors import Outage
from opik_gate.text.secrets import redact
from opik_gate.users_code import working_directory

_PULL_SECONDS = 300
_OF_A_PULL_REQUEST = ("GITHUB_HEAD_REF", "CI_MERGE_REQUEST_SOURCE_BRANCH_NAME")
# The commit that the CI service started the job for, and that commit's branch.
_OF_THE_JOB = {"GITHUB_SHA": "GITHUB_REF_NAME", "CI_COMMIT_SHA": "CI_COMMIT_REF_NAME"}


def describe_checkout(main_branches: Sequence[str]) -> dict[str, str]:
    """Empty outside a git repository and a CI job."""
    commit = _git("rev-parse", "--verify", "HEAD").decode().strip() or _first_set(_OF_THE_JOB)
    found = {"git_sha": commit, "git_branch": _branch(commit, main_branches)}
    return {key: value for key, value in found.items() if value}


def place_in_git(commit: str | None, main_branches: Sequence[str], of_main: Set[str]) -> Origin:
    """When the commit was made and where it left main, as far as this clone can tell.

    `of_main` are the commits that main has run: the clone's own idea of main may be stale.
    """
    ancestors = _git("rev-list", "--max-count=10000", "HEAD", "--").decode().split()
    if not commit or [commit] != ancestors[:1]:
        return Origin()
    refs = _git("for-each-ref", "--format=%(refname)").decode(errors="replace").split()
    mains = [ref for ref in refs if _branch_of(ref).casefold() in main_branches]
    fork = _git("merge-base", "HEAD", *mains).decode().strip()
    base = next((one for one in ancestors if one == fork or one in of_main), None)
    return Origin("", _time_of(commit), Commit(base, _time_of(base)) if base else None)


def trunk() -> str:
    """The repository's main branch, if git leaves no doubt of it."""
    if remote := _git("symbolic-ref", "refs/remotes/origin/HEAD").decode(errors="replace").strip():
        return _branch_of(remote)
    local = _git("branch", "--format=%(refname:short)").decode(errors="replace").split()
    usual = [name for name in local if name in ("main", "master")]
    return (
        local[0] if len(local) == 1 and not _git("remote") else usual[0] if len(usual) == 1 else ""
    )


def pull() -> None:
    """Fast-forward only, so that nothing in the checkout is lost or merged."""
    try:
        _run_git("pull", "--ff-only", "--no-rebase", "--quiet", timeout=_PULL_SECONDS)
    except (OSError, subprocess.SubprocessError) as error:
        said = os.fsdecode(getattr(error, "stderr", None) or str(error))
        lines = (line for line in said.splitlines() if not line.startswith("hint:"))
        raise Outage(  # the remote may well be back for a retry
            f"The checkout was not updated: {shorten(redact(' '.join(lines)), 300)}",
            f"Make `git pull --ff-only` work in {working_directory()}.",
        ) from None


def local_changes(
    imported: Set[str], main_branches: Sequence[str], deployed: bool
) -> dict[str, str]:
    """Config entries for work that is not committed or pushed. A run's own litter is none."""
    changes = [_git("diff", "--no-ext-diff", "--binary", "HEAD")]
    untracked = _git("ls-files", "-z", "--others", "--exclude-standard", ":/").split(b"\0")[:-1]
    sources = set(map(os.path.realpath, imported if untracked else ()))
    for name in untracked:
        if (path := os.path.realpath(working_directory() / os.fsdecode(name))) in sources:
            changes.append(name + sha256(Path(path).read_bytes()).digest())
    found = {"git_changes": sha256(b"".join(changes)).hexdigest()[:12]} if any(changes) else {}
    # What a CI job or a deployment changes is part of its build, and is the same for everyone.
    in_ci = _first_set(["CI", "TF_BUILD", *_OF_THE_JOB]).casefold() not in ("", "0", "false")
    if in_ci or deployed:
        return found
    if found:
        return found | {MODIFIED: "locally"}
    branch = describe_checkout(main_branches).get("git_branch", "")
    ahead = branch.casefold() in main_branches and _git("rev-list", "-1", f"{branch}@{{u}}..HEAD")
    return {MODIFIED: NOT_PUSHED} if ahead else {}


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
    return next((name for name in map(_branch_of, refs) if name.casefold() in main_branches), "")


def _branch_of(ref: str) -> str:
    return ref.removeprefix("refs/heads/").removeprefix("refs/remotes/origin/")


def _time_of(commit: str) -> int:
    """No earlier than its ancestors', or a slow clock would make new code look old."""
    return max(
        map(int, _git("log", "-50", "--no-show-signature", "--format=%ct", commit, "--").split()),
        default=0,
    )


def _first_set(names: Iterable[str]) -> str:
    return next(filter(None, map(os.environ.get, names)), "")


def _git(*arguments: str) -> bytes:
    try:
        return _run_git(*arguments).stdout
    except (OSError, subprocess.CalledProcessError):
        return b""


def _run_git(*arguments: str, timeout: float | None = None) -> subprocess.CompletedProcess[bytes]:
    return subprocess.run(
        ["git", *arguments],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        check=True,
        cwd=working_directory(),
        env=os.environ | {"GIT_TERMINAL_PROMPT": "0"},
        timeout=timeout,
    )
