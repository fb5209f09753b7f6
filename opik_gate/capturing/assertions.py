"""What an assertion may be: one failure mode that a judge can answer yes or no."""

import re

from opik_gate.errors import Blocked
from opik_gate.judging.checks import as_check

MOST_ASSERTIONS = 2

_SUBJECT = r"(?:the )?(?:(?:bot|model|agent|assistant)'?s? )?(?:response|answer|output|reply|it)?"
_QUALITY = (
    r"(?:(?:very|highly|more|an?|of) )*(?:helpful|good|great|better|useful|accurate|correct|right"
    r"|relevant|appropriate|acceptable|satisfactory|clear|coherent|(?:high|good)[- ]quality)"
)
_RATING = re.compile(
    rf"^{_SUBJECT} ?(?:(?:is|was|should be|must be) )?{_QUALITY}(?:(?:,| and|, and) {_QUALITY})*"
    r"(?: (?:enough|overall|response|answer|one|to the user))?$"
    r"|^(?:(?:rate|score|grade) (?:the|this|it|its|how|from)|how (?:good|well|helpful|accurate))\b"
    r"|\bon a scale\b|\b[01][ -]*(?:-|to)[ -]*(?:5|10|100)(?:[ -]point)? (?:scale|rating)\b"
    rf"|^{_SUBJECT} ?(?:scores|rates|is rated) (?:at least |above |an? )*\d"
)


def check_assertions(assertions: list[str]) -> None:
    if len(assertions) > MOST_ASSERTIONS:
        raise Blocked(
            f"There are {len(assertions)} assertions; an item takes at most {MOST_ASSERTIONS}.",
            "Keep the one or two that name this failure, and capture the rest separately.",
        )
    for assertion in assertions:
        words = " ".join(assertion.casefold().split()).strip(" .!?")
        if not words:
            raise Blocked("An assertion is blank.", "Say what the response must do.")
        if not as_check(assertion) and _RATING.search(words):
            raise Blocked(
                f"'{assertion}' rates quality; it names no failure that is either there or not.",
                "Say what the response must do, such as 'says refunds take 5 to 7 business days'.",
            )
