"""Which recent trace a description is about. Opik's own search matches only one substring."""

import re
from collections.abc import Iterable

import msgspec

from opik_gate.capturing.assertions import texts_in
from opik_gate.opik_api import wire

# Scripts written without spaces are matched a character at a time.
_WORD = re.compile(r"[\u3040-\u9fff]|[^\W_\u3040-\u9fff]+")
_FILLER = re.compile(
    r"a|an|the|and|or|but|to|of|in|on|at|for|with|about|from|by|as|is|are|was|were|be|been|it|its"
    r"|this|that|i|we|you|they|our|their|my|me|s|t|do(es)?n?|didn?|not|no|has|have|had|when|if"
    r"|should(n)?|would|must|can|what|instead|than|rather|bot|model|agent|assistant|users?"
    r"|customers?|someone|sa(ys?|id)|t(old|ells?)|asks?|asked|answer(s|ed)?|wrong(ly)?|gave|gives?"
    r"|response|repl(y|ied|ies)"
)
_LOW_SCORE = 0.5


def best_match(description: str, traces: Iterable[wire.Trace]) -> tuple[wire.Trace, str] | None:
    """The trace, and why it was taken. It must hold half the description's words, two at least."""
    wanted = {
        _stem(w): w for w in _WORD.findall(description.casefold()) if not _FILLER.fullmatch(w)
    }
    needed = max(len(wanted) / 2, min(len(wanted), 2), 1)
    matches = [(t, wanted.keys() & _stems(t)) for t in traces]
    matches = [(trace, shared) for trace, shared in matches if len(shared) >= needed]
    if not matches:
        return None
    trace, shared = max(matches, key=lambda m: (bool(_trouble(m[0])), len(m[1]), m[0].id))
    words = ", ".join(word for stem, word in wanted.items() if stem in shared)
    why = " and ".join([f"it matches {words}", *_trouble(trace)])
    return trace, f"Took trace {trace.id}, the best of {len(matches)} that matched: {why}."


def _trouble(trace: wire.Trace) -> list[str]:
    low = (
        score
        for score in trace.feedback_scores or ()
        if score.value is not None and score.value < _LOW_SCORE
    )
    scores = [f"scored {score.value:g} on {score.name}" for score in low]
    return (["ended in an error"] if trace.error_info else []) + scores


def _stem(word: str) -> str:
    return re.sub(r"(?<=...)(ing|ed|es|e|s)$", "", word)


def _stems(trace: wire.Trace) -> set[str]:
    error = trace.error_info
    parts = [trace.name, error and [error.exception_type, error.message]]
    parts += [msgspec.json.decode(trace.input), msgspec.json.decode(trace.output)]
    return set(map(_stem, set(_WORD.findall(" ".join(texts_in(parts)).casefold()))))
