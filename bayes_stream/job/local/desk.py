"""A job's learners, kept at hand so that a server can ask them one record at a time.

Running a Beam graph takes longer than an answer may, so a job that serves calls its shard and its
sinks directly. An answer is the prediction itself. Its events go to a journal before it is given,
and after a kill they are learnt again, with the same results.
"""

import dataclasses
import secrets
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import msgspec

from bayes_stream.beam.learning import Commit
from bayes_stream.formats.checkpoints.logfile import Entry
from bayes_stream.formats.checkpoints.saved import Saved
from bayes_stream.formats.reading.records import Chunk
from bayes_stream.job.local import spool
from bayes_stream.job.local.folder import add_to_log
from bayes_stream.job.local.journal import Journal, Page
from bayes_stream.job.local.stored import Stored
from bayes_stream.job.outputs import write_now
from bayes_stream.job.topics import Topic
from bayes_stream.learner import answers
from bayes_stream.learner.events import Event
from bayes_stream.learner.intake.cells import dig
from bayes_stream.learner.intake.layout import Layout
from bayes_stream.learner.intake.parsing import Parser
from bayes_stream.learner.output import Output
from bayes_stream.learner.shards.lives import SNAPSHOT_IN_BACKLOG, coalesced
from bayes_stream.learner.shards.shard import Block
from bayes_stream.learner.shards.visit import Visit

SOURCE = "http"
RECEIVED = "received"  # among the totals, the events that came this way
_COMMIT_EVERY = 0.4  # seconds
_MOST_WARM = 2 << 20  # bytes. Requests wait while records go to pages, so few go at a time.
_Row = dict[str, Any]


class Desk:
    """One thread asks, and another commits."""

    def __init__(self, stored: Stored, journal: Journal, publish: Topic | None) -> None:
        self._stored, self._journal, self._publish = stored, journal, publish
        self._recipe = dataclasses.replace(stored.recipe, most_warm=_MOST_WARM)
        self._shard, self._lock = stored.shard(), threading.Lock()
        self._ticket, self._committed_at, self._layout = 0, 0.0, Layout(text="")
        self._records = Parser(self._layout, self._recipe.model)
        self._fault: BaseException | None = None
        self._entries: list[Entry] = []
        self._out = self._fresh()
        self._follow_layout()
        for page in journal.pages():
            self._learn(page)
            if self._records.keyed is None and any(page.batches):
                self._records.keyed = True

    def _fresh(self) -> Output:
        plan = self._stored.plan
        return Output(plan.job.top, plan.layout.kept_columns, unreported=set())

    def _follow_layout(self) -> None:
        """The job's other inputs may have shown more of it, and so may requests."""
        plan, model = self._stored.plan, self._recipe.model
        if self._records.keyed:
            layout = msgspec.structs.replace(plan.layout, key=plan.layout.key or "key")
            plan = self._stored.plan = plan._replace(layout=layout)
        if (layout := plan.layout) != self._layout:
            keyed = False if self._stored.manifest.totals.get("accepted") else None
            self._layout, self._records = layout, Parser(layout, model, "records", keyed)
            unkeyed = ["key"] * (not layout.key and "key" in layout.ordinary)
            own = Layout(key=layout.key and "key", no_label=layout.no_label, ordinary=unkeyed)
            self._labels = Parser(own, model, "labels", keyed)

    def predict(self, records: Sequence[Any]) -> list[_Row] | None:
        """A prediction or an error for each. None if the learners are busy."""
        return self._asked(records, are_labels=False)

    def label(self, labels: Sequence[Any]) -> list[_Row] | None:
        """Their fields are `id`, `label` and `key`, or else as the job names them."""
        return self._asked(list(map(self._as_label, labels)), are_labels=True)

    def _as_label(self, given: Any) -> Any:
        for part, name in self._layout.parts.items() if type(given) is dict else ():
            with suppress(KeyError):
                given[part] = given[name] if name in given else dig(given, name)
        return given

    def _asked(self, given: Sequence[Any], are_labels: bool) -> list[_Row] | None:
        if not self._lock.acquire(timeout=0.002):
            return None
        try:
            with self._guarded():
                return self._answer(given, self._labels if are_labels else self._records)
        finally:
            self._lock.release()

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        """After a failure the learners may be ahead of the journal, so nothing more is done."""
        if self._fault:
            raise self._fault
        try:
            yield
        except BaseException as error:
            self._fault = error
            raise

    def _answer(self, given: Sequence[Any], parser: Parser) -> list[_Row]:
        """Each event has a ticket, which is when it came. That is its place and its timestamp."""
        first = max(time.time_ns() // 1000, self._ticket)
        self._ticket, out = first + len(given), self._out
        tickets, conventions = range(first, self._ticket), self._stored.plan.job.input.conventions
        events = parser.add(Chunk(SOURCE, given, tickets, conventions=conventions))
        for ticket, event in zip(tickets, events):
            if type(event) is Event:
                event.timestamp = ticket
                if event.id is None and event.label is None:  # or no label could find it
                    event.id = secrets.token_hex(12)
                if event.time is None and self._recipe.policy.needs_times:
                    event.time = ticket
        predicted, rejected = len(out.predictions), len(out.rejected)
        self._learn(page := Page(parser.take(), len(given)))
        self._journal.add(page)
        rows: dict[Any, _Row] = {}
        for table in out.predictions[predicted:]:
            rows.update(zip(table.timestamps.tolist(), table.rows()))
        for row in out.rejected[rejected:]:
            rows[row["place"]] = {"error": row["reason"], "code": row["code"]}
        return [
            rows.get(ticket) or rows.get(f"{SOURCE}:{ticket}") or self._otherwise(each, parser)
            for ticket, each in zip(tickets, given)
        ]

    def _learn(self, page: Page) -> None:
        """Requests wait for a snapshot, so there are few."""
        self._entries += self._shard.apply(
            page.batches, self._recipe, self._out, SNAPSHOT_IN_BACKLOG
        )
        self._out.totals[RECEIVED] += page.events

    def _otherwise(self, given: Any, parser: Parser) -> _Row:
        """For a label that was taken, or a record that has come before."""
        if parser is self._labels:
            return {"accepted": True}
        untyped = parser.untyped(self._stored.plan.job.input.conventions)
        (key,), (event,) = parser.parse(Chunk.of([given], untyped.conventions))
        assert type(event) is Event
        row: _Row = {"accepted": True}  # as a label, if it was no record that has come before
        for (learner,) in Visit(self._shard.logs, self._recipe, Output()).borrowed([key]):
            with suppress(ValueError):
                event.x = learner.intake.read(event, untyped)
                if event.label is None or learner.recall.has_met(event):
                    row = answers.repeated(learner, event, self._out)
        return row

    @property
    def has_news(self) -> bool:
        return bool(self._fault or self._out.totals[RECEIVED])

    @property
    def patience(self) -> float:
        """The seconds until it wants a commit, if it has news by then."""
        return self._committed_at + _COMMIT_EVERY - time.monotonic()

    @contextmanager
    def learning(
        self, block: Block, spooled: str | None
    ) -> Iterator[tuple[Commit, dict[str, Any]]]:
        """As `SliceGraph.learning`, with all that it has been asked so far.

        It goes on answering meanwhile, unless the block has events, which no journal holds.
        """
        block.batches, shard = spool.take(spooled), self._shard
        with self._guarded(), ExitStack() as paused:
            paused.enter_context(self._lock)
            if self._fault:
                raise self._fault
            self._follow_layout()
            entries, out = self._entries, self._out
            entries += (more := shard.take(block, self._recipe, out))
            Visit(shard.logs, self._recipe, out).report(sorted(out.unreported or ()))
            commit = Commit.of(shard, out, [], self._recipe)
            self._entries, self._out, covered = [], self._fresh(), self._journal.turn()
            if not more:
                paused.close()
            folder = self._stored.folder
            write_now(out, str(folder.staging), self._publish)
            log = add_to_log(folder.checkpoint, coalesced(entries), commit.rewrite, commit.settings)
            yield commit, log | {"journal": covered}
            self._journal.discard(covered)
            archive = Saved(str(folder.checkpoint)).archive()
            if not more:
                paused.enter_context(self._lock)
            shard.logs.lie_on(archive)
            for entry in self._entries:
                shard.logs.add(entry)
            self._committed_at = time.monotonic()
