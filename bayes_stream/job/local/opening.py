"""Whether a run goes on from its folder's state or begins again, and under what plan."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import msgspec

from bayes_stream.formats.checkpoints.manifest import Manifest
from bayes_stream.formats.reading.records import Reading
from bayes_stream.formats.state import VERSION, StateError
from bayes_stream.job.plan import Plan, make_plan, remembered
from bayes_stream.job.settings import merged
from bayes_stream.job.sources import Files, Options, by_kind
from bayes_stream.job.sources.ledger import Ledger
from bayes_stream.job.sources.listing import Listing
from bayes_stream.job.sources.recognition import Recogniser
from bayes_stream.job.topics import topics_in
from bayes_stream.models.descriptions import build

UNKNOWN_START = "?"  # format 1 did not say what a job started from


def opening_plan(
    old: Manifest,
    given: Mapping[str, Any],
    start_from: str | None,
    inputs: Sequence[str],
    out: str,
    must_go_on: bool,
) -> tuple[Plan, bool]:
    """The plan, and whether it goes on.

    A run begins again if nothing would be lost by that: no record was accepted, or else no label
    was learnt, its settings are new, and it reads all the same input.
    """
    start = UNKNOWN_START if old.format < VERSION and old.totals.get("accepted") else old.start[0]
    needs_its_start = (start and not start_from) or (old.log and starts_at_the_end(inputs))
    needs_its_start = needs_its_start or must_go_on
    if not (old.totals.get("accepted") or needs_its_start):
        return make_plan(given, start_from, {}, {}, out), False
    has_learnt = bool(old.totals.get("labels"))
    if has_learnt or needs_its_start:
        return make_plan(given, None, old.settings, old.job, out, has_learnt), True
    with suppress(StateError):
        if not (plan := make_plan(given, None, old.settings, old.job, out, False)).corrected:
            return plan, True
    if not _reads_it_all(old, inputs):
        return make_plan(given, None, old.settings, old.job, out, False), True
    plan = make_plan(merged(remembered(old.settings, old.job), given), start_from, {}, {}, out)
    if not (plan.job.model or start_from):
        plan = plan._replace(model=build(old.settings["model"], plan.job.allow_imports))
    return plan, False


def starts_at_the_end(inputs: Sequence[str]) -> bool:
    """If so, where the job began must be kept, even before any record has come."""
    return any(topic.starts_at_the_end for topic in topics_in(inputs))


def sources_named(inputs: Sequence[str]) -> set[str]:
    """Files by their paths, and topics by their addresses and their places."""
    files = Listing(by_kind(inputs).get(Files, []), Options(follow=True)).paths()
    return {*files, *(name for topic in topics_in(inputs) for name in (topic.url, topic.place))}


def _reads_it_all(old: Manifest, inputs: Sequence[str]) -> bool:
    ledger = Ledger(old.positions.get("files", {}))
    earlier = {*ledger.known, *old.positions} - {"files"}
    if (
        not inputs
        or old.totals.get("received")
        or ledger.gone
        or not earlier <= sources_named(inputs)
    ):
        return False
    reading = msgspec.convert(old.job["input"], Reading)
    files = Recogniser(Listing([], Options(reading)), ledger, follow=False)
    read = ((path, known.position) for path, known in ledger.known.items() if known.position.done)
    return all(files.after(*each) is not None for each in read)
