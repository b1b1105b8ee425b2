"""Predictions from a checkpoint, which learn nothing."""

import logging
import threading
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any
from weakref import ref

from bayes_stream.formats import storage
from bayes_stream.formats.checkpoints.saved import Saved
from bayes_stream.formats.reading.names import exact_form
from bayes_stream.formats.reading.records import Chunk
from bayes_stream.formats.reading.values import Conventions
from bayes_stream.formats.state import StateError
from bayes_stream.learner import answers
from bayes_stream.learner.events import Event, Untyped
from bayes_stream.learner.intake.layout import Layout, stored_layout, with_types
from bayes_stream.learner.intake.parsing import NO_KEY, Parser
from bayes_stream.learner.learner import Learner
from bayes_stream.learner.output import TOP, Output
from bayes_stream.learner.shards.cache import Cache
from bayes_stream.learner.shards.origins import recipe_of, shard_in
from bayes_stream.learner.shards.shard import Shard, shard_of
from bayes_stream.models.base import Model

_MOST_UNKNOWN = 1000
_LOOK, _LOOK_REMOTE = 0.1, 5.0  # seconds between looks for a newer checkpoint


class Served:
    """Predictions from the newest checkpoint of any job. Nothing is learnt or written.

    Args:
        path: a job's folder, or a checkpoint folder.
        allow_imports: whether to import the Python code that a model of your own names.
        layout: how to read records, if not as the job read them.
        follow: whether to take up the job's later commits as they come.
    """

    def __init__(
        self,
        path: Any,
        allow_imports: bool = False,
        layout: Layout | None = None,
        follow: bool = True,
    ) -> None:
        self._path, self._allow_imports, self._given = str(path), allow_imports, layout
        self._period = _LOOK_REMOTE if storage.is_remote(self._path) else _LOOK
        self._next_look = time.monotonic() + self._period if follow else float("inf")
        self._lock, self._live = threading.RLock(), Cache()
        self.unknown_fields: set[str] = set()  # that records have had, and their keys have not
        self._settings: Any = None
        self._shards: dict[int, tuple[Shard, Any]] = {}  # each is read when first needed
        self._open(Saved(self._path).required())

    def _open(self, saved: Saved) -> None:
        count, log = saved.shards, saved.manifest and saved.manifest.log
        if (settings := (saved.settings, saved.job, count, log)) != self._settings:
            self.recipe, self.job = recipe_of(saved, self._allow_imports), saved.job
            self.layout = self._given or stored_layout(self.job)
            told = self.job.get("input", {})
            self.conventions = Conventions(told.get("decimal"), told.get("day_first"))
            self._parser = Parser(self.layout, self.recipe.model, "records")
            self._settings, self._count, self._shards = settings, count, {}
            self._live.clear()
        self._first_keys: list[str] = []
        self._shards = {n: s for n, s in self._shards.items() if s[1] == saved.state_of(n, count)}
        if saved.manifest:  # now, as the job may replace its log
            self._shard(0)

    def _follow(self) -> None:
        if time.monotonic() >= self._next_look:
            try:
                self._open(Saved(self._path).required())
            except (OSError, StateError) as error:
                logging.getLogger(__name__).warning("Answering from an older state: %s", error)
            self._next_look = time.monotonic() + self._period

    def _shard(self, number: int) -> Shard:
        if number not in self._shards:
            saved = Saved(self._path)
            found = shard_in(saved, number, self._count), saved.state_of(number, self._count)
            self._shards[number] = found
        return self._shards[number][0]

    def _each_shard(self) -> Iterator[Shard]:
        return map(self._shard, range(self._count))

    def _shard_with(self, key: str) -> Shard:
        return self._shard(shard_of(key, self._count))

    @property
    def keys(self) -> list[str]:
        with self._lock:
            self._follow()
            return [key for shard in self._each_shard() for key in shard.keys]

    def learner(self, key: str) -> Learner:
        shard = self._shard_with(key)
        cached: Any = self._live.take(key) or (None, 0, True, None)
        learner, stamp, is_intact, source = cached
        if not (source and source() is shard):
            if not (learner and shard.catch_up(learner, stamp, is_intact)):
                learner, is_intact = shard.learner(key, self.recipe), True
            stamp = shard.logs.last_stamps([key]).get(key, 0)
        cached = learner, stamp, is_intact and learner.model.is_settled, ref(shard)
        self._live.put(key, cached, learner.nbytes, self.recipe.cache_bytes)
        return learner

    def model(self, key: str = NO_KEY) -> Model:
        """A copy of a key's model as it is now. A job with one key does not need it named."""
        with self._lock:
            self._follow()
            learner = self.learner(self.known(key))
            learnt = ((n, kind) for n, kind in learner.intake.types.items() if kind != "number")
            return with_types(learner.model.copy(), learnt)

    def types(self, key: str = NO_KEY) -> dict[str, str]:
        """Of the fields that a key has read, if it can be told which key that is."""
        try:
            return self.learner(self.known(key)).intake.types
        except ValueError:
            return {}

    def _has(self, key: str) -> bool:
        return bool(self._shard_with(key).logs.last_stamps([key]))

    def known(self, key: str) -> str:
        """The key that is meant. Raises ValueError if none has a model."""
        if key != NO_KEY and self._has(key):
            return key
        heads = (head[0] for shard in self._each_shard() for head in shard.logs.heads())
        first = self._first_keys = self._first_keys or list(islice(heads, 11))
        key = exact_form(key)
        if key == NO_KEY and len(first) == 1:
            return first[0]
        has, examples = self._has(key), [*filter(None, first)][:10] or first
        if key == NO_KEY and len(first) > has and (self.layout.key or not has):
            raise ValueError(f"name a key, as with --for; for example one of {examples}")
        seed = None if has else self._shard_with(key).logs.seed
        if not (has or (seed and self.recipe.learner(key, seed).model.labels_learnt)):
            raise ValueError(f"there is no model for key {key!r}, only for {examples}")
        return key

    def predict(
        self,
        records: Sequence[Any],
        key: str | None = None,
        top: int = TOP,
        explain: bool = False,
        conventions: Conventions | None = None,
    ) -> list[dict[str, Any]]:
        """A prediction for each record, or else `{"error": reason}`. `key` overrides their own."""
        with self._lock:
            self._follow()
            untyped = self._parser.untyped(conventions or self.conventions)
            keys, events = self._parser.parse(Chunk.of(records, untyped.conventions))
            errors: dict[int, str] = {}
            results: dict[int, dict[str, Any]] = {}
            keys = keys if key is None else [key] * len(keys)
            for learner, read in self._by_key(keys, events, untyped, errors):
                forecasts = answers.forecasts_for(learner.model, own := list(read.values()))
                rows = answers.rows_of(
                    learner, own, forecasts, Output(top, self.layout.kept_columns)
                )
                for row, event, chances in zip(rows, own, forecasts.values) if explain else ():
                    row |= answers.explained(learner, event, chances)
                results.update(zip(read, rows))
            return [results.get(at) or {"error": errors[at]} for at in range(len(records))]

    def _by_key(
        self, keys: Sequence[str], events: Sequence[Any], untyped: Untyped, errors: dict[int, str]
    ) -> Iterator[tuple[Learner, dict[int, Event]]]:
        """Each learner with its records, typed, by their indices. The rest go to `errors`."""
        grouped: dict[str, dict[int, Event]] = defaultdict(dict)
        for index, (key, event) in enumerate(zip(keys, events)):
            if isinstance(event, Event):
                grouped[key][index] = event
            else:
                errors[index] = getattr(event, "reason", "it is no record")
        for key, own in grouped.items():
            try:
                learner = self.learner(self.known(key))
            except StateError:
                raise
            except ValueError as error:
                errors |= dict.fromkeys(own, str(error))
                continue
            for index, event in list(own.items()):
                try:
                    event.x = learner.intake.read(event, untyped)
                except ValueError as error:
                    errors[index] = str(error)
                    del own[index]
            if (known := learner.intake.types) and len(self.unknown_fields) < _MOST_UNKNOWN:
                names = {name for e in own.values() if type(e.x) is dict for name in e.x}
                self.unknown_fields |= names - known.keys() - self.layout.types.keys()
            if own:
                yield learner, own
