"""Changes to what a local job has learnt: erasing a record, renaming a class, dropping a key."""

import re
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from itertools import islice
from typing import TYPE_CHECKING, Any

from bayes_stream.formats.reading.names import exact_form
from bayes_stream.formats.reading.records import Chunk
from bayes_stream.formats.state import StateError
from bayes_stream.job.local import spool
from bayes_stream.job.local.requests import Forget, RefusedError, Relabel, Request
from bayes_stream.job.local.stored import Stored
from bayes_stream.learner.events import DropKey, ForgetRecord, RenameClass, Renaming, RetireClass
from bayes_stream.learner.intake.cells import to_label
from bayes_stream.learner.intake.parsing import Parser
from bayes_stream.learner.serving import Served
from bayes_stream.learner.shards.shard import Block

if TYPE_CHECKING:
    from bayes_stream.beam.learning import Commit

_WITH_CONTENT = "predictions", "rejected"
# Learns a block, and commits it with the manifest's fields as its caller leaves them.
Committing = Callable[[Block, str | None], AbstractContextManager[tuple["Commit", dict[str, Any]]]]


class Amender:
    def __init__(self, stored: Stored, committing: Committing) -> None:
        self._stored, self._folder, self._committing = stored, stored.folder, committing

    def obey(self, request: Request) -> str:
        return self._forget(request) if isinstance(request, Forget) else self._relabel(request)

    def _telling(self, element: Any) -> AbstractContextManager[tuple[Commit, dict[str, Any]]]:
        parser = Parser(self._stored.plan.layout, self._stored.recipe.model, "records")
        parser.keyed = False
        parser.add(Chunk.of([element], self._stored.plan.job.input.conventions))
        return self._committing(Block({}), spool.put(str(self._folder.path), parser.take()))

    def _some_keys(self) -> list[str]:
        return [key for key, *_ in islice(self._stored.shard().logs.heads(), 10)]

    def _has(self, key: str) -> bool:
        return bool(self._stored.shard().logs.last_stamps([key]))

    def drop(self, key: str, label: str | None) -> None:
        """Remove a key, with its rows in the output; or else retire one of its classes."""
        if not self._has(key):
            raise StateError(f"there is no key {key!r}, only {[*filter(None, self._some_keys())]}")
        element = DropKey(key) if label is None else RetireClass(key, label)
        with self._telling(element) as (change, fields):
            if change.causes:
                raise StateError(f"key {key!r} has no class {label!r} that can be retired")
            if label is None:
                self._folder.discard_staged()
                fields |= self._folder.staged_without(lambda row: (row["key"] or "") == key)

    def _relabel(self, asked: Relabel) -> str:
        """It has been `tried`."""
        if asked.key is None:
            committing = self._committing(Block({}, renaming=Renaming(asked.old, asked.new)), None)
        else:
            committing = self._telling(RenameClass(asked.key, asked.old, asked.new))
        with committing:
            return f"{asked.old!r} is now {asked.new!r}, and later labels will follow."

    def _forget(self, asked: Forget) -> str:
        id, key = exact_form(asked.id), asked.key and exact_form(asked.key)
        key = self._only_key(id) if key is None else key
        rows, was_held = sum(1 for _ in self._rows_with(id, key)), False
        if self._has(key):
            with self._telling(ForgetRecord(key, id, asked.record)) as (change, _):
                refusal = next((c for c in change.causes.values() if not c.place), None)
            was_held = not refusal or bool(change.totals.get("erased"))
            if refusal and refusal.code != "no_record":
                self._remove(lambda row: row.get("place") == "" and row.get("id") in (id, None), id)
                hint = " as --record" * (refusal.code == "cannot_unlearn" and not asked.record)
                raise RefusedError(f"cannot forget {id!r}: {refusal.reason}{hint}")
        self._remove(lambda row: _is_about(row, id, key), id)
        if not (was_held or rows):
            seeded = " If the job that this one started from learnt it, give it as --record."
            where = f" under key {key!r}" * bool(key)
            raise RefusedError(
                f"there is no record with the id {id!r}{where}."
                + seeded * bool(self._stored.manifest.start[0])
            )
        said = f"Forgot {id!r}. Rows removed from the output: {rows}."
        if was_held and not self._stored.recipe.model.can_unlearn:
            return f"{said} This model cannot unlearn, so its sums still count the record."
        return said

    def _only_key(self, id: str) -> str:
        keys = {row["key"] for row in self._rows_with(id, None) if row["key"]}
        keys = keys or set(self._some_keys()) - {""} or {""}
        if len(keys) > 1:
            raise RefusedError(
                f"name the key of {id!r} with --for; for example {sorted(keys)[:10]}"
            )
        return keys.pop()

    def _rows_with(self, id: str, key: str | None) -> Iterator[dict[str, Any]]:
        readers = self._folder.readers(_WITH_CONTENT, id)
        return (row for _, reader in readers for row in reader if _is_about(row, id, key))

    def _remove(self, unwanted: Callable[[Any], bool], id: str) -> None:
        self._stored.save(**self._folder.staged_without(unwanted, _WITH_CONTENT, id))


def _is_about(row: dict[str, Any], id: str, key: str | None) -> bool:
    """A row that was too broken to give its id is taken to be about any that it has as a value."""
    if key is not None and (row["key"] or "") not in (key, ""):
        return False
    if row.get("id") is not None or "raw" not in row:
        return row["id"] == id
    return id in row["raw"] and bool(
        re.search(rf"""(^|[,;|:\t])\s*["']?{re.escape(id)}["']?\s*($|[,;|}}\t])""", row["raw"])
    )


def tried(served: Served, old: str, new: str, key: str | None) -> Relabel:
    """The request, once it has worked on a copy of a key that has the class."""
    names = [to_label(name) for name in (old, new)]
    if not (names[0] and names[1]):
        raise ValueError("a class must not be blank")
    asked, others = Relabel(names[0], names[1], key and served.known(key)), set()
    for learner in map(served.learner, served.keys if asked.key is None else [asked.key]):
        if not learner.classes or learner.classes.tags.find(asked.old) is not None:
            learner.rename(asked.old, asked.new)
            return asked
        others.update(learner.names)
    raise ValueError(f"there is no class {old!r}, only {sorted(others)!r:.500}")
