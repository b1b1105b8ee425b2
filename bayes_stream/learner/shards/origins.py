"""Shards from checkpoints: to go on from, to start another job from, or to look into."""

from collections.abc import Iterator, Mapping
from itertools import chain
from typing import Any

import msgspec

from bayes_stream import migrations
from bayes_stream.formats.checkpoints.logfile import SEEDS, Entry
from bayes_stream.formats.checkpoints.saved import Saved
from bayes_stream.formats.state import StateError
from bayes_stream.learner.intake.layout import Layout
from bayes_stream.learner.intake.parsing import NO_KEY
from bayes_stream.learner.policy import Policy
from bayes_stream.learner.shards.cache import new_stamp
from bayes_stream.learner.shards.recipe import Recipe
from bayes_stream.learner.shards.seeds import seed_from
from bayes_stream.learner.shards.shard import Shard, shard_of
from bayes_stream.models.descriptions import binding, build


def entries_in(saved: Saved, shard: int = 0, shards: int = 1) -> list[Entry]:
    """A shard's entries. A file holds all of its own shard, so it replaces what came before."""
    entries: list[Entry] = []
    overlapping: set[int] = set()
    for file, found in saved.logs(shard, shards):
        overlapping.add(file.shards if file else 0)
        if file and len(overlapping) > 1:
            entries = [
                e for e in entries if _is_seed(e) or shard_of(e.key, file.shards) != file.shard
            ]
        entries += [e for e in found if _is_seed(e) or shard_of(e.key, shards) == shard]
    return migrations.keys(entries) if shards == 1 else entries


def _is_seed(entry: Entry) -> bool:
    return entry.kind in SEEDS


def shard_in(saved: Saved, shard: int = 0, shards: int = 1) -> Shard:
    """A whole local job's stays on disk."""
    archive = saved.archive() if shards == 1 else None
    return Shard((), archive) if archive else Shard(entries_in(saved, shard, shards))


def recipe_of(saved: Saved, allow_imports: bool = False) -> Recipe:
    settings = saved.settings
    return Recipe(
        build(settings["model"], allow_imports), msgspec.convert(settings["policy"], Policy)
    )


def differences(stored: Mapping[str, Any], given: Mapping[str, Any]) -> Iterator[str]:
    """How two nested sets of settings differ, in words."""
    for name in {**stored, **given}:
        old, new = stored.get(name), given.get(name)
        if isinstance(old, dict) and isinstance(new, dict) and "items" not in old:
            yield from differences(old, new)
        elif old != new:
            yield f"{name} was {old!r:.200} and is now {new!r:.200}"
            if name == "kind":
                return


def _filled(settings: Mapping[str, Any]) -> dict[str, Any]:
    filled = dict(settings)
    if "model" in filled:
        filled["model"] = binding(filled["model"])
    for name, kind in ("policy", Policy), ("fields", Layout):
        if name in filled:
            filled[name] = msgspec.to_builtins(msgspec.convert(filled[name], kind))
    for name in Policy.adjustable if "policy" in filled else ():
        del filled["policy"][name]
    return filled


def require_same_model(stored: Mapping[str, Any], given: Mapping[str, Any], where: str) -> None:
    require_same({"model": stored}, {"model": given}, where)


def require_same(stored: Mapping[str, Any], given: Mapping[str, Any], where: str) -> None:
    """Each may have a `model`, a `policy` and `fields`, whose defaults are filled in first."""
    if changed := "; ".join(differences(_filled(stored), _filled(given))):
        raise StateError(
            f"the state in {where} was made under other settings: {changed}. Use the old settings,"
            " or a new folder."
        )


def carried_over(
    saved: Saved, recipe: Recipe, keyed: bool, shard: int = 0, shards: int = 1
) -> Iterator[Entry]:
    """The entries with which a new job takes up where another left off.

    Each key goes on as itself. If there was only one, its model also seeds every new key. Records
    that had no key stay behind if the new job is `keyed`, as nothing could reach them there.
    """
    require_same_model(saved.settings["model"], recipe.settings["model"], saved.folder)
    old = recipe_of(saved, allow_imports=True)  # of the same kind as the one that was given
    source, seed = shard_in(saved, shard, shards), _seed_from_only_key(saved, old)
    same = old.settings == recipe.settings
    for entry in map(old.up_to_date, source.logs.entries() if same else snapshots_of(source, old)):
        if _is_seed(entry):
            yield msgspec.structs.replace(entry, kind="base") if seed else entry
        elif entry.key != NO_KEY or not keyed:
            yield entry
    if seed:
        yield seed


def snapshots_of(shard: Shard, old: Recipe) -> Iterator[Entry]:
    """Its state with no events to replay, as they must be under the rules that they met."""
    for key, kind, _, _ in shard.logs.heads():
        if kind == "expired":
            yield from shard.logs.of(key)
    for learner in chain.from_iterable(shard.learners(shard.keys, old)):
        times = learner.clock, learner.due, learner.recall.learnt.count
        yield Entry(learner.key, "snapshot", learner.to_bytes(), new_stamp(), *times)
    yield from shard.logs.seeds.values()


def _seed_from_only_key(saved: Saved, recipe: Recipe) -> Entry | None:
    keys: set[str] = set()
    for entry in (entry for _, entries in saved.logs() for entry in entries if not _is_seed(entry)):
        keys.add(entry.key)
        if len(keys) > 2:  # the second may hold nothing but the rejects that had no key
            return None
    shard = shard_in(saved)
    learners = chain.from_iterable(shard.learners(shard.keys, recipe))
    if len(used := [learner for learner in learners if learner.counters["events"]]) != 1:
        return None
    (only,) = used
    return seed_from(only.model, recipe.policy, only)
