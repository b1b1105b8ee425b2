"""The settings that decide what is counted."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from bayes_stream.features.listing import tokenize
from bayes_stream.features.words import folded
from bayes_stream.models.checks import check_half_life, require
from bayes_stream.models.naive_bayes.table.layout import IGNORE, USE, WATCH, Table, new_table

MAX_WORDS = 1 << 20


@dataclass(frozen=True)
class Counting:
    half_life: float | None
    max_words: int
    keywords: int | None
    stop_words: Sequence[str]
    vocabulary: Sequence[str] | None

    def new_table(self) -> Table:
        growth = 2 ** min(1 / self.half_life, 32) if self.half_life else 1.0
        new_text = IGNORE if self.vocabulary else WATCH if self.keywords else USE
        return new_table(self.max_words, growth, new_text)


def counting(
    half_life: float | None,
    max_words: int,
    keywords: int | None = None,
    stop_words: Collection[str] | None = None,
    vocabulary: Collection[str] | None = None,
) -> Counting:
    check_half_life(half_life)
    require(1 <= max_words <= 1 << 25, "max_words", max_words, "from 1 to 33,554,432")
    require(keywords is None or keywords > 0, "keywords", keywords, "positive, or None for all")
    require(not (keywords and vocabulary), "keywords", keywords, "None with a fixed vocabulary")
    require(not isinstance(stop_words, str), "stop_words", stop_words, "a list of words")
    listed = vocabulary is None or (len(vocabulary) and not isinstance(vocabulary, str))
    require(listed, "vocabulary", vocabulary, "a list of words, or None for all")
    stopped = sorted({word for entry in stop_words or () for word in _as_read(entry)})
    fixed = sorted({word for entry in vocabulary or () for word in _as_read(entry)})
    return Counting(half_life, max_words, keywords, stopped, fixed or None)


def _as_read(entry: str) -> list[str]:
    """The tokens that stand for a listed word or pair when it is in a text."""
    return [folded(entry).decode().lower().strip()] if " " in entry else list(tokenize(entry))
