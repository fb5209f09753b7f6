"""The ways a job ends without a verdict."""

from collections.abc import Iterable
from difflib import get_close_matches


class Blocked(Exception):
    """No result is possible: the cause, and one next step."""

    def __init__(self, reason: str, next_step: str, quote: str = "") -> None:
        super().__init__(reason, next_step)
        self.reason, self.next_step = reason, next_step
        self.quote = quote  # words from a trace, which may be a customer's, so not for Slack

    @property
    def with_quote(self) -> str:
        return f"{self.reason} {self.quote}".strip()

    def __str__(self) -> str:
        return self.reason


class Outage(Blocked):
    """A fault that may pass by itself."""


class SpansMissing(Outage):
    """Some of the candidate's trials have spans and others lack them."""


class NoSuchName(Blocked):
    """A name leads to nothing, or to something other than what was asked for."""


class NothingToVerify(Blocked):
    """The suite has no pair of runs yet. The nightly lists it instead of blocking."""


class NoUsableBaseline(Blocked):
    """There are earlier runs, and every one had to be passed over."""


class BaselineDeleted(Blocked):
    """An open hold was measured against it."""


class Unfinished(Blocked):
    """The run lacks trials."""


class TracesDeleted(Blocked):
    """The project that held a run's traces is gone."""

    def __init__(self, reason: str, next_step: str, run_id: str = "") -> None:
        super().__init__(reason, next_step)
        self.run_id = run_id


def worth_retrying(error: object) -> bool:
    return isinstance(error, Outage)


def as_blocked(error: BaseException) -> Blocked:
    """A bug must end as `blocked` too, never as a verdict."""
    if isinstance(error, Blocked):
        return error
    return Blocked(
        f"Unexpected {type(error).__name__}: {error}",
        "Run it again, and report this message as a bug if it repeats.",
    )


def certificate_refused(service: str, error: BaseException) -> Blocked | None:
    if "CERTIFICATE_VERIFY_FAILED" not in str(error):
        return None
    return Blocked(
        f"{service}'s TLS certificate is not trusted here, or is not valid for that address.",
        "If a company's own authority or proxy signs it, set SSL_CERT_FILE to their certificates.",
    )


def nearest(name: str, names: Iterable[str], most: int = 3) -> list[str]:
    spelled = {known.casefold(): known for known in names}
    return [spelled[n] for n in get_close_matches(name.casefold(), spelled, most, cutoff=0)]
