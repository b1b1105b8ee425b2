"""What a naive Bayes model has learnt, and the loop that runs a kernel over it."""

import abc
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, Self

import numpy as np

from bayes_stream.compiled import Array
from bayes_stream.features.bag import Bag, bag_for, bag_of, fill_bag
from bayes_stream.features.fields import Field, token
from bayes_stream.features.packed import TEXT, Packed
from bayes_stream.models.naive_bayes.counting import Counting
from bayes_stream.models.naive_bayes.moments import MEAN, combined
from bayes_stream.models.naive_bayes.steps import PackedSteps
from bayes_stream.models.naive_bayes.table import room, upkeep
from bayes_stream.models.naive_bayes.table.layout import (
    MAX_SCALE,
)
from bayes_stream.models.naive_bayes.table.lookup import look_up
from bayes_stream.shelves import Shelf, Shelved

# One model's steps. A kernel moves `next` on, or to break off sets it to the next one's complement.
TURN = np.dtype([("shelf", "i8"), ("next", "i8"), ("stop", "i8")])


class Evidence(abc.ABC):
    """Counts and moments by field and class, on a shelf. Subclasses score them.

    A kernel makes its own room, but stops at a record that it has predicted and cannot learn
    until some upkeep is done. Python sees to that and lets it go on. So upkeep falls on the same
    record however the stream is cut into blocks.
    """

    pairs: int  # how many word pairs of a text are read
    distinct = True  # whether a word that comes again is read as one with a larger count
    table, moments = Shelved(), Shelved()

    def __init__(self, counting: Counting, learnt: tuple[Any, ...]) -> None:
        self.counting, self.shelf = counting, Shelf(learnt)
        self.evicted = 0  # words; as in the tally, which takes longer to read

    def copy(self) -> Self:
        """All that changes in place is on the shelf."""
        twin = object.__new__(type(self))
        twin.__dict__ = self.__dict__ | {"shelf": self.shelf.copy()}
        return twin

    def run(
        self, block: PackedSteps, start: int, stop: int, posteriors: Array, wary: bool = False
    ) -> int | None:
        """Take the steps from `start` to `stop`. Columns of classes not yet seen are left alone.

        If `wary`, it may break off after labels that do not fit, and then returns the next step.
        """
        turns, prepared = np.array([(self.shelf.address, start, stop)], TURN), -1
        while True:
            self.take_turns(turns, block, posteriors, wary, prepared)
            if not 0 <= (prepared := turns.item()[1]) < stop:
                return ~prepared if prepared < 0 else None
            self._prepare(bag_for(block.packed), block, prepared)

    @abc.abstractmethod
    def take_turns(
        self, turns: Array, block: PackedSteps, posteriors: Array, wary: bool, prepared: int = -1
    ) -> None:
        """One kernel call, for any evidence with these settings. Step `prepared` has been
        predicted, and has had its upkeep."""

    @abc.abstractmethod
    def scores(self, bag: Bag, groups: Array, choices: Sequence[Array]) -> Array:
        """The log score of each class, for each of some choices from a record's groups."""

    def _prepare(self, bag: Bag, block: PackedSteps, index: int) -> None:
        packed, step = block.packed, block.steps[index]
        first = int(step["first"])
        parts = packed.parts[first : step["end"]]
        fields = max(parts["field"].max(initial=-1), parts["partner"].max(initial=-1)) + 1
        self.widen(block.fields[:fields], block.classes[: step["label"] + 1])
        size = fill_bag(bag, packed.data, packed.parts, first, int(step["end"]), self.pairs, True)
        look_up(self.table, bag, groups := bag.groups[:size], True)
        if self._keep_up(int(self.table.tally["new_words"][0])):
            self._recounted()
        if room.is_wasteful(self.table.tally):
            self.table = upkeep.packed(self.table)
        self._about_to_learn(bag, groups, step)

    def _keep_up(self, new_words: int) -> bool:
        tally = self.table.tally[0]
        if rescaling := tally["scale"] >= MAX_SCALE:
            self._rescale(upkeep.rescale(self.table))
        if evicting := upkeep.is_over_cap(self.table, new_words):
            self.table, new_rows = upkeep.evict(self.table, new_words)
            self.evicted = int(tally["evicted"])
            self._evicted(new_rows)
        if selecting := tally["labels"] >= tally["next_selection"]:
            upkeep.select_keywords(self.table, self.counting.keywords or 0)
        return rescaling or evicting or selecting

    def _about_to_learn(self, bag: Bag, groups: Array, step: Any) -> None:  # noqa: B027
        """A subclass's own upkeep."""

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
            self._pad(*shape)
            for index in range(old_fields, len(fields)):
                if fields[index].kind == TEXT:
                    self._pin_words(index)
            self._widened(fields[old_fields:], classes[old_classes:])

    @abc.abstractmethod
    def _pad(self, fields: int, classes: int) -> None: ...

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

    def merge_class(self, label: int, into: int) -> None:
        self.table = upkeep.add_class_to(self.table, label, into)
        self.moments[:, into] = combined(self.moments[:, into], self.moments[:, label])
        self.drop_class(label)

    def erase(self, record: Packed, weight: float) -> None:
        """Remove the words that count for nothing, or only for this record, at such a weight."""
        bag, groups = bag_of(record, self.pairs)
        look_up(self.table, bag, groups, True)
        features = bag.features[: groups["stop"].max(initial=0)]
        features = features[features["row"] >= 0]
        self.table, new_rows = upkeep.erase(self.table, features["row"], weight * features["value"])
        self._evicted(new_rows)
        self._recounted()

    def export(self) -> dict[str, Any]:
        stored = {"moments": self.moments, "stop_words": self.counting.stop_words}
        return {"table": upkeep.export(self.table)} | stored

    def restore(self, state: Mapping[str, Any], fields: Sequence[Field], classes: Any) -> None:
        self.table = upkeep.restore(self.table, state["table"])
        self.moments = state["moments"].copy()
        self.evicted = int(self.table.tally["evicted"][0])
        if (
            stopped := state.get("stop_words", self.counting.stop_words)
        ) != self.counting.stop_words:
            for index in (i for i in range(len(self.table.sizes)) if fields[i].kind == TEXT):
                self.table = upkeep.unpin(self.table, list(map(token, stopped)), index, TEXT)
                self._pin_words(index)
