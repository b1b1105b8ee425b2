"""How learners are made."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import msgspec

from bayes_stream import migrations
from bayes_stream.formats import state
from bayes_stream.formats.checkpoints.logfile import Entry
from bayes_stream.learner.learner import Learner
from bayes_stream.learner.policy import Policy
from bayes_stream.learner.shards.cache import DEFAULT_CACHE_BYTES
from bayes_stream.learner.shards.seeds import DIGESTS, seed_from
from bayes_stream.models.base import Model


@dataclass(frozen=True)
class Recipe:
    """New keys start from a copy of `model`, with what it has learnt."""

    model: Model
    policy: Policy
    cache_bytes: int = DEFAULT_CACHE_BYTES
    most_warm: float = math.inf  # bytes of one key's records, before they go to pages

    def __post_init__(self) -> None:
        if self.policy.within is not None and self.model.classifies:
            raise ValueError("`within` needs a model of numbers, such as an A/B test")
        if self.policy.min_confidence is not None and not self.model.classifies:
            raise ValueError("min_confidence needs a model that predicts classes")

    @cached_property
    def settings(self) -> dict[str, Any]:
        """What stored state depends on, as it reads back from JSON."""
        described = {"model": self.model.description(), "policy": self.policy}
        return msgspec.json.decode(msgspec.json.encode(described))

    @cached_property
    def seed(self) -> Entry | None:
        """The snapshot of a learner around the model, if that has learnt anything."""
        if state.pack(self.model.export()) == state.pack(self._blank.export()):
            return None
        return seed_from(self.model, self.policy)

    @cached_property
    def _blank(self) -> Model:
        return self.model.fresh()

    @cached_property
    def _sown(self) -> dict[bytes, tuple[Model, bytes]]:
        """By their data, the last seeds used: each one's model, and the rest of its snapshot."""
        return {}

    def up_to_date(self, entry: Entry) -> Entry:
        if entry.version == state.VERSION:
            return entry
        return migrations.entry(entry, self.model.fields_read)

    def learner(self, key: str, start: Entry | None) -> Learner:
        """From its snapshot, or a seed, or nothing."""
        if start is None:
            return Learner(key, self._blank.copy(), self.policy)
        if start.kind == "snapshot":
            return Learner.from_bytes(key, self._blank.copy(), self.policy, start.data)
        model, rest = self._sown.get(start.data) or self._sow(start)
        learner = Learner.from_bytes(key, model.copy(), self.policy, rest)
        learner.origin = start.stamp
        return learner

    def _sow(self, seed: Entry) -> tuple[Model, bytes]:
        stored = state.load(self.up_to_date(seed).data)
        (model := self._blank.copy()).restore(stored["model"])
        if len(self._sown) > 2:
            self._sown.clear()
        sown = self._sown[seed.data] = model, state.dump(stored | {"model": None, DIGESTS: None})
        return sown
