"""Which recent trace a description is about. Opik's own search matches only one substring."""

import re
from collections import Counter
from collections.abc import Sequence, Set

import msgspec
from msgspec import Struct

from opik_gate.opik_api import wire
from opik_gate.text.chat import texts_in

_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"  # Thai, Japanese and Chinese
_WORD = re.compile(rf"(?=([{_UNSPACED}]{{2}}))|([^\W_{_UNSPACED}]+)")
_HIRAGANA = re.compile("[\u3040-\u309f]")
_LOW_SCORE = 0.5
_RARE = 0.05  # the share of traces that a rare word is in, at most
_CLEAR_LEAD = 1.5
# With few traces every word looks rare. So each count starts from this many imagined traces, in
# which a word is the more common the shorter it is, as in any language.
_IMAGINED_TRACES = 10
_SHORT, _MIDDLING, _LONG = 0.5, 0.15, 0.02


class Match(Struct, frozen=True):
    trace: wire.Trace
    words: list[str]  # of the description, without those that any text holds
    score: float
    convincing: bool  # it holds two rare words, or half the letters of all the longer ones

    @property
    def why(self) -> str:
        return " and ".join([f"it matches {', '.join(self.words)}", *trouble(self.trace)])


def rank(description: str, traces: Sequence[wire.Trace]) -> list[Match]:
    """Best first. Traces with the same words count once, as the one that went most wrong."""
    from bm25s import BM25

    by_words = {frozenset(_words(_text(t))): t for t in sorted(traces, key=worst_last)}
    by_words.pop(frozenset(), None)
    wanted = _words(description)
    holding = Counter(stem for stems in by_words for stem in stems & wanted.keys())
    if not holding:
        return []

    def share(stem: str) -> float:
        imagined = _IMAGINED_TRACES * _usual_share(wanted[stem])
        return (holding[stem] - 1 + imagined) / (len(by_words) - 1 + _IMAGINED_TRACES)

    def letters(stems: Set[str]) -> int:
        return sum(len(wanted[stem]) for stem in stems)

    rare = {stem for stem in holding if share(stem) <= _RARE}
    longer = {stem for stem, word in wanted.items() if _usual_share(word) < _SHORT}
    if not (worth_matching := rare | (longer & holding.keys())):
        return []
    index = BM25()
    index.index([list(stems) for stems in by_words], show_progress=False)
    matches = []
    for (stems, trace), score in zip(
        by_words.items(), index.get_scores(list(worth_matching)), strict=True
    ):
        most_of_it = len(stems & longer) >= 2 and letters(stems & longer) >= letters(longer) / 2
        convincing = len(stems & rare) >= 2 or most_of_it
        if convincing or stems & rare or len(stems & longer) >= min(2, len(longer)) > 0:
            words = [word for stem, word in wanted.items() if stem in stems & worth_matching]
            weight = 2 if trouble(trace) else 1
            matches.append(Match(trace, words, float(score) * weight, convincing))
    return sorted(matches, key=lambda match: (match.convincing, match.score), reverse=True)


def clearly_wins(matches: Sequence[Match]) -> bool:
    best, *others = matches
    return best.convincing and all(best.score >= _CLEAR_LEAD * other.score for other in others)


def worst_last(trace: wire.Trace) -> tuple[bool, str]:
    return bool(trouble(trace)), trace.id


def trouble(trace: wire.Trace) -> list[str]:
    signs = ["ended in an error"] if trace.error_info else []
    for score in trace.feedback_scores or ():
        if score.value is not None and score.value < _LOW_SCORE:
            signs.append(f"scored {score.value:g} on {score.name}")
    return signs


def _usual_share(word: str) -> float:
    if re.match(f"[{_UNSPACED}]", word):
        return _SHORT if _HIRAGANA.search(word) else _MIDDLING  # hiragana is mostly grammar
    if len(word) >= 6 or (word[1:] and (word.isupper() or not word.isalpha())):
        return _LONG
    return _MIDDLING if len(word) >= 4 else _SHORT


def _words(text: str) -> dict[str, str]:
    """By stem. A script without spaces is read in overlapping pairs of characters."""
    words = (pair or word for pair, word in _WORD.findall(text))
    return {_stem(word.casefold()): word for word in words}


def _stem(word: str) -> str:
    """Enough for `refunds` to meet `refunded`, in any language that changes a word's end."""
    return word[:6].removesuffix("s") if word.isalpha() and len(word) > 4 else word


def _text(trace: wire.Trace) -> str:
    error = trace.error_info
    parts = [msgspec.json.decode(trace.input), msgspec.json.decode(trace.output)]
    return " ".join(texts_in([parts, error and [error.exception_type, error.message]]))
