"""What the user asked to capture, and the text in it that we parse ourselves."""

import re
from collections.abc import Sequence
from functools import cached_property

from msgspec import Struct

from opik_gate.capturing.assertions import check_assertions
from opik_gate.errors import Blocked
from opik_gate.text.addresses import as_address, as_id

_QUOTED = re.compile(r'"([^"]+)"|“([^”]+)”|「([^」]+)」|(?<!\w)[\'‘`](\S.*?)[\'’`](?!\w)')
_ASKING = re.compile(
    r"\b(ask\w*|prompt\w*|question|input|typ\w+|sen[dt]\w*|user|when|given)\b", re.I
)
_ANSWERING = re.compile(r"\b(sa(id|ys?)|answer\w*|repl\w+|respon\w+|return\w*|should|got)\b", re.I)
_USER_SAID = re.compile(r"\b(user|customer|I|we|someone)\s+(said|says?|wr[oi]tes?)\W*$", re.I)
# Opik's SDK gives the first seven a meaning of its own inside an item's data; we use the rest.
_RESERVED = {"id", "source", "description", "evaluators", "execution_policy", "trace_id", "span_id"}
_RESERVED |= {"input", "history", "source_trace_id", "expected_output", "tags", "on_source_trace"}
_RESERVED |= {"tool_calls"}
MAX_DESCRIPTION = 4000
MOST_CASES = 1000


class CaptureRequest(Struct, frozen=True, kw_only=True, dict=True):
    failure: str | Sequence[str] = ""  # ids and links, or one description
    assertions: list[str] = []
    expected: str = ""
    expected_output: str = ""
    input: str = ""
    tags: list[str] = []
    fields: list[str] = []
    suite: str = ""
    project: str = ""
    guard: bool = False
    intermittent: bool = False
    model: str = ""
    no_proof: bool = False
    dry_run: bool = False
    update: bool = False
    turn: int = 0  # the last
    scores: list[str] = []
    errors: bool = False
    trace_tags: list[str] = []
    queue: str = ""
    since: str = ""
    limit: int = 100

    @cached_property
    def failures(self) -> list[str]:
        found: list[str] = []
        for text in [self.failure] if isinstance(self.failure, str) else self.failure:
            parts = re.split(
                r"[,;]?\s+|[,;](?=[0-9a-fA-F]{8}-)", text.strip()
            )  # as a form holds several
            several = all(as_id(part) or as_address(part) for part in parts)
            found += [as_id(part) or part for part in parts] if several else [text.strip()]
        return list(dict.fromkeys(filter(None, found)))

    @property
    def selects(self) -> bool:
        return bool(self.scores or self.errors or self.trace_tags or self.queue or self.since)

    @property
    def many(self) -> bool:
        return self.selects or len(self.failures) > 1


def check_request(request: CaptureRequest) -> None:
    failures = request.failures
    if bool(failures) == request.selects:
        raise Blocked(
            "Both traces and a selection were given." if failures else "No trace was named.",
            "Name traces, describe a failure, or select with --score, --errors, --trace-tag, "
            "--queue or --since.",
        )
    if len(failures) > MOST_CASES:
        raise Blocked(f"That is over the limit of {MOST_CASES:,} traces.", "Capture fewer at once.")
    for text in failures:
        if len(text) > MAX_DESCRIPTION:
            reason = f"The description is over the limit of {MAX_DESCRIPTION} characters."
            raise Blocked(reason, "Shorten it, and give the prompt with --input.")
        if not re.search(r"\w", text):
            raise Blocked(f"'{text}' is neither an id nor a description.", "Name a trace.")
        if request.many and not (as_address(text) or looks_like_an_id(text)):
            raise Blocked(f"'{text}' is no id or link.", "Put a description in quotes, by itself.")
    if request.many and request.input.strip():
        raise Blocked("--input would give every item the same input.", "Capture that trace alone.")
    parse_fields(request.fields)
    check_assertions(list(dict.fromkeys(request.assertions)))


def looks_like_an_id(text: str) -> bool:
    """A damaged id, or a thread's that is not there, must not be taken for a description."""
    return bool(as_id(text) or re.fullmatch(r"(?=.*[\d_:-])[!-~]+", text))


def quoted_prompt(description: str) -> str | None:
    """A quotation that the words before it do not present as the application's answer."""
    start = 0
    for quote in _QUOTED.finditer(description):
        lead_in, start = description[start : quote.start()], quote.end()
        asked, answered = (
            max((word.end() for word in pattern.finditer(lead_in)), default=0)
            for pattern in (_ASKING, _ANSWERING)
        )
        text = next(group for group in quote.groups() if group)
        if asked >= answered or _USER_SAID.search(lead_in) or text.endswith("?"):
            return text
    return None


def parse_fields(fields: list[str]) -> dict[str, str]:
    parsed: dict[str, str] = {}
    for field in fields:
        key, equals, value = (part.strip() for part in field.partition("="))
        if not (key and equals):
            raise Blocked(f"The field '{field}' is not KEY=VALUE.", "Write it as category=billing.")
        if key in _RESERVED or key in parsed:
            why = "given twice" if key in parsed else "reserved"
            raise Blocked(f"The field name '{key}' is {why}.", "Choose another name for it.")
        parsed[key] = value
    return parsed
