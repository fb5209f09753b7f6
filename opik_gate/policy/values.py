"""The kinds of value a policy holds, read the way people type them."""

import re
from contextlib import suppress
from datetime import date, datetime
from decimal import Decimal
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PlainValidator,
    StringConstraints,
    ValidatorFunctionWrapHandler,
    WithJsonSchema,
    WrapValidator,
)

from opik_gate.text.tags import parse_tags

_NUMBER = re.compile(r"\+?((?:\d+\.?\d*|\.\d+)(?:e-\d{1,2})?)\s*(%?)", re.ASCII | re.IGNORECASE)
_PERCENT = {"type": "string", "pattern": r"^\d+(\.\d+)? ?%$"}
_RATE = [{"type": "number", "minimum": 0, "maximum": 1}, _PERCENT]
# A bare 25 is far likelier to mean 25% than 2,500%, and reading it literally disables the budget.
_BARE_INCREASE_LIMIT = 5


def _word(value: object) -> str:
    return str(value).strip().casefold()


def _fraction(value: object, other: str = "") -> float:
    text = _word(value)
    if re.fullmatch(r"\d+,\d+\s*%?", text):
        raise ValueError(f"a comma is not a decimal point; write {text.replace(',', '.')}")
    if len(text) > 30 or not (number := _NUMBER.fullmatch(text)):
        raise ValueError(f"expected a fraction such as 0.25 or 25%{other}")
    return float(Decimal(number[1]) / (100 if number[2] else 1))


def _rate(value: object, other: str = "") -> float:
    rate = _fraction(value, other)
    if rate > 1:
        hint = f"; for {rate:g}% write {rate / 100:g} or {rate:g}%" if rate <= 100 else ""
        raise ValueError(f"a rate lies between 0 and 1{hint}")
    return rate


def _pass_rate(value: object) -> float | str:
    if _word(value) == "not_below_baseline":
        return "not_below_baseline"
    return _rate(value, ", or not_below_baseline")


def _tolerance(value: object) -> float:
    if (tolerance := _rate(value)) == 1:
        raise ValueError("that would allow any drop; for one point write 0.01 or 1%")
    return tolerance


def _confidence(value: object) -> float:
    if not 0.5 <= (confidence := _rate(value)) < 1:
        raise ValueError("expected a level from 50% to under 100%, such as 95%")
    return confidence


def _increase(value: object) -> float | Literal[False]:
    if _word(value) in ("off", "false", "no"):
        return False
    increase = _fraction(value, ", or off")
    if increase >= _BARE_INCREASE_LIMIT and "%" not in str(value):
        raise ValueError(f"this is ambiguous; write {increase:g}% or {increase * 100:g}%")
    return increase


def _tags(value: object) -> list[str]:
    if any(isinstance(part, dict) for part in (value if isinstance(value, list) else [value])):
        raise ValueError("expected a tag or a list of tags; quote a tag that holds a colon")
    tags = sorted(parse_tags(value))
    # Read literally, such a tag would match no item, and the gate would protect nothing.
    if any(re.search("[“”‘’„;，]", tag) for tag in tags):
        raise ValueError("separate tags with commas, and use no curly quotes")
    if isinstance(value, str) and "[" not in value and any(" " in tag for tag in tags):
        raise ValueError("put commas between tags, or brackets around a tag that holds a space")
    return tags


def _slack_ids(tags: list[str]) -> list[str]:
    ids = [tag.upper().lstrip("@") for tag in tags]
    if not all(re.fullmatch(r"[UWS](?=.*\d)[A-Z0-9]{2,20}", id_) for id_ in ids):
        raise ValueError("expected Slack ids such as U012AB3CD or S012AB3CD, not names")
    return ids


def as_day(value: object) -> date:
    text = " ".join(re.sub(r"(?<=\d)(st|nd|rd|th)\b|[-/.,]", " ", str(value)).split())
    for form in ("%Y %m %d", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y"):
        with suppress(ValueError):
            return datetime.strptime(f"{text} Z", f"{form} %z").date()
    if re.fullmatch(r"\d\d? \d\d? \d+", text):
        raise ValueError(
            "day and month could be either way round; expected a date written as 2030-12-31"
        )
    raise ValueError("expected a date written as 2030-12-31")


def _day(value: object, as_pydantic_reads_it: ValidatorFunctionWrapHandler) -> object:
    with suppress(ValueError):
        return as_pydantic_reads_it(value)
    return as_day(value)


def _any_of(*schemas: dict[str, Any]) -> WithJsonSchema:
    return WithJsonSchema({"anyOf": list(schemas)})


AnyCase = BeforeValidator(_word)
Day = Annotated[date, WrapValidator(_day)]
Count = Annotated[int, Field(ge=0)]
Amount = Annotated[float, Field(ge=0, allow_inf_nan=False)]
Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
Tags = Annotated[
    list[str],
    BeforeValidator(_tags),
    _any_of({"type": "string"}, {"type": "array", "items": {"type": "string"}}),
]
Names = Annotated[
    list[Text],
    BeforeValidator(lambda value: value.split(",") if isinstance(value, str) else value),
    _any_of({"type": "string"}, {"type": "array", "items": {"type": "string"}}),
]
TOOL_SCHEMA = _any_of(
    {"enum": ["live", "recorded"]},
    {
        "type": "object",
        "properties": {
            "mode": {"enum": ["live", "recorded"]},
            "returns": {},
            "function": {"type": "string"},
        },
        "additionalProperties": False,
    },
)
SlackIds = Annotated[Tags, AfterValidator(_slack_ids)]
Tolerance = Annotated[float, PlainValidator(_tolerance), _any_of(*_RATE)]
Confidence = Annotated[float, PlainValidator(_confidence), _any_of(*_RATE)]
Number = Annotated[float, Field(allow_inf_nan=False)]
SCORE_SCHEMA = _any_of(
    {"type": "number"},
    {
        "type": "object",
        "properties": {"min": {"type": "number"}, "max": {"type": "number"}},
        "additionalProperties": False,
    },
)
PassRate = Annotated[
    float | Literal["not_below_baseline"],
    PlainValidator(_pass_rate),
    _any_of({"const": "not_below_baseline"}, *_RATE),
]
Increase = Annotated[
    float | Literal[False],
    PlainValidator(_increase),
    _any_of(
        {"type": "number", "minimum": 0, "exclusiveMaximum": _BARE_INCREASE_LIMIT},
        _PERCENT,
        {"enum": ["off", False]},
    ),
]
