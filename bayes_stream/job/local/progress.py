"""What a run has done with its input, for its summary."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import TYPE_CHECKING

from bayes_stream.learner.intake.layout import Layout
from bayes_stream.learner.output import Cause

if TYPE_CHECKING:
    from bayes_stream.beam.learning import Commit
    from bayes_stream.job.local.slices import Slice
    from bayes_stream.learner.shards.logs import Logs

_MOST_COMPARED = 20_000  # keys


@dataclass
class Progress:
    """Of this run. `all_time` holds the folder's totals."""

    read: int = 0
    totals: Counter[str] = field(default_factory=Counter)
    all_time: Mapping[str, float] = field(default_factory=dict)
    share: float | None = None  # of the input's bytes
    keys: int = 0  # in the folder, apart from the one that stands for no key
    alike_keys: list[list[str]] = field(default_factory=list)  # that differ only in case
    types: dict[str, str] = field(default_factory=dict)  # of the features
    has_hypotheses: bool = False
    passed: Counter[str] = field(default_factory=Counter)  # rows that are no records, by kind
    files: dict[str, str] = field(default_factory=dict)  # as a source's outcomes
    notes: Counter[tuple[str, str]] = field(default_factory=Counter)  # the parser's
    causes: dict[str, Cause] = field(default_factory=dict)  # of rejections
    hints: dict[str, str] = field(default_factory=dict)  # by when they apply
    layout: Layout = field(default_factory=Layout)
    guessed: dict[str, str] = field(default_factory=dict)  # fields that play the part of their name
    read_again: int = 0
    encoding: str = "utf-8"

    def add(self, piece: Slice, change: Commit, all_time: Mapping[str, float]) -> None:
        self.all_time, self.share = all_time, piece.share
        self.read += piece.records + change.totals.get("received", 0)
        self.read_again += len(piece.again or ())
        for name in "passed", "notes", "hints", "guessed":
            getattr(self, name).update(getattr(piece, name))
        self.totals.update(change.totals)
        self.types |= change.types
        for kind, cause in change.causes.items():
            self.causes.setdefault(kind, replace(cause, count=0)).count += cause.count

    def note_keys(self, logs: Logs) -> None:
        self.keys, by_form = logs.count_keys(), dict[str, list[str]]()
        for key, *_ in islice(logs.heads(), _MOST_COMPARED):
            by_form.setdefault(key.casefold(), []).append(key)
        self.alike_keys = sorted(sorted(keys) for keys in by_form.values() if len(keys) > 1)

    @property
    def rows(self) -> dict[str, int]:
        """What became of each row. Those held for time order are among the waiting."""
        totals = self.totals
        waiting = totals["pending_labels"] + totals["held_events"]
        joined = totals["delayed_labels"] + totals["early_labels"] + totals["corrections"]
        return {
            "predicted": totals["records"],
            "labels for other rows": joined + min(waiting, 0),
            "waiting": max(waiting, 0),
            "repeated": totals["duplicates"],
            "rejected": totals["rejected"],
            "passed over": self.passed.total(),
        }

    @property
    def learnt_nothing(self) -> bool:
        """Whether labels were rejected, and none was of any use."""
        used = sum(self.totals[name] for name in ("labels", "duplicates", "corrections"))
        return not used and self.notes["labelled", ""] > self.rows["waiting"] and bool(self.causes)
