"""What the user asked to capture, and the text in it that we parse ourselves."""

import re
from uuid import UUID

from msgspec import Struct

from opik_gate.errors import Blocked

_UUID = r"[0-9a-f]{8}(?:-?[0-9a-f]{4}){3}-?[0-9a-f]{12}"
_TRACE_IN_LINK = re.compile(rf"(?:[?&;]trace(?:_id)?=|/traces/)({_UUID})(?![0-9a-f])", re.I | re.A)
_QUOTED = re.compile(r'"([^"]+)"|“([^”]+)”|「([^」]+)」|(?<!\w)[\'‘`](\S.*?)[\'’`](?!\w)')
_ASKING = re.compile(
    r"\b(ask\w*|prompt\w*|question|input|typ\w+|sen[dt]\w*|user|when|given)\b", re.I
)
_ANSWERING = re.compile(r"\b(sa(id|ys?)|answer\w*|repl\w+|respon\w+|return\w*|should|got)\b", re.I)
_USER_SAID = re.compile(r"\b(user|customer|I|we|someone)\s+(said|says?|wr[oi]tes?)\W*$", re.I)
# Opik's SDK gives the first seven a meaning of its own inside an item's data; we use the rest.
_RESERVED = {"id", "source", "description", "evaluators", "execution_policy", "trace_id", "span_id"}
_RESERVED |= {"input", "source_trace_id", "expected_output", "tags"}
MAX_DESCRIPTION = 4000


class Request(Struct, frozen=True, kw_only=True):
    failure: str  # a trace id, a link or a description
    assertions: list[str] = []
    expected: str = ""
    expected_output: str = ""
    input: str = ""
    tags: list[str] = []
    fields: list[str] = []
    suite: str = ""
    project: str = ""
    intermittent: bool = False
    model: str = ""
    no_proof: bool = False
    dry_run: bool = False


def trace_id_in(text: str) -> str | None:
    """None means a description. A damaged id or link must not be taken for one."""
    text = text.strip().strip("<>\"'`")
    step = "Copy the trace's id from Opik, or describe the failure in words."
    if len(text) > MAX_DESCRIPTION:
        raise Blocked(f"The description is over the limit of {MAX_DESCRIPTION} characters.", step)
    if re.fullmatch(_UUID, text, re.I | re.A):
        return str(UUID(text))
    if re.fullmatch(r"https?://\S+", text, re.I):
        if link := _TRACE_IN_LINK.search(text):
            return str(UUID(link[1]))
        raise Blocked("That link holds no trace id.", "Open the trace in Opik, and copy that link.")
    if not re.search(r"\w", text) or re.fullmatch(r"(?=.*\d)[0-9a-f]{8}[\w-]*", text, re.I):
        raise Blocked(f"'{text}' is neither a trace id nor a description.", step)
    return None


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
