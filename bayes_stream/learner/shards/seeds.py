"""Seeds: snapshots that keys start from, with a model and no one's records."""

import copy
import math
from collections.abc import Callable, Iterable

import msgspec

from bayes_stream.formats import state
from bayes_stream.formats.checkpoints.logfile import Entry, seed_entry
from bayes_stream.learner.events import Event
from bayes_stream.learner.intake.classes import TagSets
from bayes_stream.learner.intake.memory import Held
from bayes_stream.learner.intake.past import ERASED, Past, Run
from bayes_stream.learner.intake.recall import from_digest
from bayes_stream.learner.learner import Learner
from bayes_stream.learner.policy import FOREVER, Policy
from bayes_stream.models.base import Model

DIGESTS = "digests"  # of the records that a seed's model has learnt, so that one can be erased


def seed_from(model: Model, policy: Policy, teacher: Learner | None = None) -> Entry:
    """`teacher` is the learner whose model it is."""
    (model := copy.copy(model)).forget_records()
    learner = Learner("", model, policy)
    learner.counters["learned"] = teacher.counters["learned"] if teacher else model.labels_learnt
    if teacher:
        learner.intake.known = teacher.intake.known
    if teacher and teacher.classes and learner.classes:
        learner.classes.follow(teacher.classes.renamed)
    if teacher and isinstance(teacher.classes, TagSets) and isinstance(learner.classes, TagSets):
        learner.classes.restore(teacher.classes.sets)
    return seed_entry(_data(learner, teacher.recall.digests() if teacher else Past(FOREVER)))


def _data(learner: Learner, digests: Past) -> bytes:
    return state.dump(msgspec.structs.asdict(learner.snapshot()) | {DIGESTS: digests.export()})


def _digests(seed: Entry | None) -> Past:
    runs = state.load(seed.data).get(DIGESTS, []) if seed else []
    (digests := Past(FOREVER)).restore(msgspec.convert(runs, list[Run]))
    return digests


def renamed(seed: Entry | None, learner: Learner, old: str, new: str) -> Entry:
    """`learner` is a new key's."""
    digests = _digests(seed)
    if (merged := learner.rename(old, new)) and not learner.model.has_tags:
        digests.move_class(*merged)
    return seed_entry(_data(learner, digests))


def without(seed: Entry, learner: Learner, records: Iterable[Event]) -> tuple[Entry, list[Held]]:
    """The seed as if it had not learnt these records, and those of them that it had.

    `learner` has just started from it. It keeps its stamp, by which keys' logs name it.
    """
    digests, found = _digests(seed), []
    for record in records:
        label = digests.label_of(id := record.id or "", record.x)
        if label is not None and math.isfinite(label):
            found.append(from_digest(copy.copy(record), label, learner.model.classifies))
            learner.unlearn(found[-1])
            digests.add(id, record.x, ERASED)
    return msgspec.structs.replace(seed, data=_data(learner, digests)) if found else seed, found


def successor(
    old: Entry, new: Entry, learner_from: Callable[[Entry], Learner], source: str
) -> Entry:
    """A newer seed, with this job's names for its classes. It must bring back nothing erased."""
    erased = {record for record, label in _digests(old).labels().items() if label == ERASED}
    if any(math.isfinite(label) and at in erased for at, label in _digests(new).labels().items()):
        raise state.StateError(
            f"{source} has learnt a record that this job has forgotten. Forget it there too, or"
            " leave out --start-from."
        )
    for earlier, name in (
        classes.renamed if (classes := learner_from(old).classes) else {}
    ).items():
        new = renamed(new, learner_from(new), earlier, name)
    return new
