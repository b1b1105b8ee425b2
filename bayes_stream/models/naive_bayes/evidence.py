"""What a naive Bayes model has learnt, and the loop that runs a kernel over it."""

import abc
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from bayes_stream.compiled import Array, padded
from bayes_stream.features.bag import Bag, bag_for, fill_bag
from bayes_stream.features.fields import TEXT, Field, Packed, token
from bayes_stream.models.naive_bayes.moments import MEAN
from bayes_stream.models.naive_bayes.table import upkeep
from bayes_stream.models.naive_bayes.table.layout import IGNORE, MAX_SCALE, USE, WATCH
from bayes_stream.models.naive_bayes.table.lookup import look_up

STEP = np.dtype(
    [
        ("end", "i8"),  # of the record, in parts
        ("label", "i8"),
        ("weight", "f8"),  # 0 to predict only, and negative to unlearn
        # The rest is output.
        ("unseen", "f8"),  # the share of the record's words that were new
        ("novelty", "f8"),  # the chance that it is of no class seen so far
    ]
)
_WANTED = ["new_words", "new_cells", "new_bytes"]


class PackedSteps(NamedTuple):
    packed: Packed
    steps: Array
    fields: Sequence[Field]  # all that the model will have by the end of the block
    classes: Sequence[Hashable]


@dataclass(frozen=True)
class Counting:
    """The settings that decide what is counted."""

    half_life: float | None
    max_words: int
    keywords: int | None
    stop_words: Sequence[str]
    vocabulary: Sequence[str] | None


class Evidence(abc.ABC):
    """Counts and moments by field and class. Subclasses score them.

    A kernel stops at a record that it has predicted but cannot learn, for want of room or
    because upkeep is due. Python sees to that and lets it go on. So upkeep falls on the same
    record however the stream is cut into blocks.
    """

    pairs: int  # how many word pairs of a text are read

    def __init__(self, counting: Counting) -> None:
        self.counting = counting
        growth = 2 ** min(1 / counting.half_life, 32) if counting.half_life else 1.0
        new_text = IGNORE if counting.vocabulary else WATCH if counting.keywords else USE
        self.table = upkeep.new_table(counting.max_words, growth, new_text)
        self.moments = np.zeros((0, 0, 3))

    def run(self, block: PackedSteps, start: int, stop: int, posteriors: Array) -> int | None:
        """Take the steps from `start` to `stop`. Columns of classes not yet seen are left alone.

        Returns the next step if the kernel broke off.
        """
        bag, prepared = bag_for(block.packed), -1
        while 0 <= (start := self._kernel(bag, block, start, stop, prepared, posteriors)) < stop:
            self._prepare(bag, block, start)
            prepared = start
        return ~start if start < 0 else None

    @abc.abstractmethod
    def _kernel(
        self, bag: Bag, block: PackedSteps, start: int, stop: int, prepared: int, posteriors: Array
    ) -> int:
        """Returns the step that it stopped at or, to break off, the next one's complement."""

    @abc.abstractmethod
    def scores(self, bag: Bag, groups: Array, choices: Sequence[Array]) -> Array:
        """The log score of each class, for each of some choices from a record's groups."""

    def _prepare(self, bag: Bag, block: PackedSteps, index: int) -> None:
        packed, step = block.packed, block.steps[index]
        first = int(block.steps[index - 1]["end"]) if index else 0
        parts = packed.parts[first : step["end"]]
        fields = max(parts["field"].max(initial=-1), parts["partner"].max(initial=-1)) + 1
        self.widen(block.fields[:fields], block.classes[: step["label"] + 1])
        # A word moves at most once for a record, so its repeats take no more room.
        size = fill_bag(bag, packed.data, packed.parts, first, int(step["end"]), self.pairs, True)
        look_up(self.table, bag, groups := bag.groups[:size], True)
        if self._keep_up(int(self.table.tally["new_words"][0])):
            self._recounted()
            look_up(self.table, bag, groups, True)
        self.table = upkeep.reserve(self.table, *self.table.tally[_WANTED][0].tolist())
        self._reserve(groups)

    def _keep_up(self, new_words: int) -> bool:
        tally = self.table.tally[0]
        if rescaling := tally["scale"] >= MAX_SCALE:
            self._rescale(upkeep.rescale(self.table))
        if evicting := upkeep.is_over_cap(self.table, new_words):
            self.table, new_rows = upkeep.evict(self.table, new_words)
            self._evicted(new_rows)
        if selecting := tally["labels"] >= tally["next_selection"]:
            upkeep.select_keywords(self.table, self.counting.keywords or 0)
        return rescaling or evicting or selecting

    @abc.abstractmethod
    def _reserve(self, groups: Array) -> None:
        """Make whatever room a subclass needs to learn a record."""

    def _evicted(self, new_rows: Array) -> None:  # noqa: B027
        """Called with the row that each word has moved to, or -1."""

    def _rescale(self, scale: float) -> None:
        self.moments[..., np.arange(3) != MEAN] /= scale

    def _recounted(self) -> None:  # noqa: B027
        """Called after Python has changed the counts."""

    def widen(self, fields: Sequence[Field], classes: Sequence[Hashable]) -> None:
        """Take in those of the model's first fields and classes that are new here."""
        old_fields, old_classes = self.table.totals.shape
        shape = max(old_fields, len(fields)), max(old_classes, len(classes))
        if shape != (old_fields, old_classes):
            self.table = upkeep.widen(self.table, *shape)
            self.moments = padded(self.moments, *shape, 3)
            for index in range(old_fields, len(fields)):
                if fields[index].kind == TEXT:
                    self._pin_words(index)
            self._widened(fields[old_fields:], classes[old_classes:])

    @abc.abstractmethod
    def _widened(self, new_fields: Sequence[Field], new_classes: Sequence[Hashable]) -> None: ...

    def _pin_words(self, field: int) -> None:
        for words, used in (self.counting.vocabulary, True), (self.counting.stop_words, False):
            if words:
                self.table, _ = upkeep.pin(self.table, list(map(token, words)), field, TEXT, used)

    def drop_class(self, label: int) -> None:
        if label < len(self.table.class_weights):
            upkeep.drop_class(self.table, label)
            self.moments[:, label] = 0
            self._recounted()

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in self.table) + self.moments.nbytes

    def export(self) -> dict[str, Any]:
        return {"table": upkeep.export(self.table), "moments": self.moments}

    def restore(self, state: Mapping[str, Any], fields: Sequence[Field], classes: Any) -> None:
        self.table = upkeep.restore(self.table, state["table"])
        self.moments = state["moments"].copy()
