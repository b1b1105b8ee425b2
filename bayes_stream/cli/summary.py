"""What a run says when it ends."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from bayes_stream.cli.showing import sorted_warning
from bayes_stream.cli.terminal import many

if TYPE_CHECKING:
    from bayes_stream.job.local.progress import Progress

_MOST_NAMED = 30
_REMEDIES = {
    "malformed": "Mend them and give only those rows as a new file, or name the --format.",
    "too_large": "Give smaller records, or name the fields to use with --text or --feature.",
    "too_deep": "Give flatter records.",
    "bad_value": "Give the field another --type, or give only those rows, mended, as a new file.",
    "no_features": "Give those rows the same fields as the others, or use --text in a new folder.",
    "no_label": "Name the label's field with --label.",
    "no_key": "Give those rows a key, in a new file.",
    "no_record": "Raise max_pending or max_age in a job file's [stream].",
    "cannot_unlearn": "Learn the corrected input in a new folder.",
    "too_many_classes": "Check --label, or predict a number with --model regression.",
}


def lines(progress: Progress, seconds: float, folder: str) -> Iterator[str]:
    totals, before = progress.totals, progress.all_time.get("records")
    if not (progress.read or progress.passed):
        yield (
            f"Nothing new to read after {many(before, 'record')}."
            if before
            else "No records found."
        )
        yield from _files(progress.files)
        return
    rate = progress.read / seconds
    yield f"Read {many(progress.read, 'event')} in {seconds:.1f} s ({rate:,.0f} a second)"
    predicted, learnt = many(totals["records"], "record"), many(totals["labels"], "label")
    yield f"{predicted} predicted, {learnt} learnt, {totals['rejected']:,} rejected"
    if len(rows := {what: count for what, count in progress.rows.items() if count}) > 1:
        parts = " + ".join(f"{count:,} {what}" for what, count in rows.items())
        yield f"Rows: {sum(rows.values()):,} = {parts}"
    yield from _files(progress.files)
    yield from _fields(progress)
    yield from _scores(progress)
    yield from _counts(progress)
    yield from _troubles(progress, folder)
    yield f"Output in {folder}: predictions/, reports/, rejected/ and checkpoint/"


def _some(items: Iterable[str]) -> str:
    more = len(listed := list(items)) - _MOST_NAMED
    return ", ".join(listed[:_MOST_NAMED]) + f", and {more:,} more" * (more > 0)


def _files(outcomes: dict[str, str]) -> Iterator[str]:
    counts = Counter(outcomes.values())
    read, old = counts.pop("read", 0), counts.pop("nothing new", 0)
    if len(outcomes) > 1:
        yield f"Files: {read:,} read, {old:,} with nothing new, {counts.total():,} passed over"
    copies = [why for why in counts if why.startswith("a copy")][_MOST_NAMED:]
    for why in (why for why in counts if why not in copies):
        yield f"Passed over {_some(path for path in outcomes if outcomes[path] == why)}: {why}"


def _fields(progress: Progress) -> Iterator[str]:
    from bayes_stream.learner.intake.guesses import MISFITS

    if guessed := [f"{role} in {name!r}" for role, name in progress.guessed.items()]:
        yield f"Found by name: {', '.join(guessed)}"
    for role in filter(MISFITS.__contains__, progress.layout.ordinary):
        yield f"The field {role} is an ordinary one, as {MISFITS[role]}. --{role} overrules that."
    if progress.layout.key or progress.keys:
        field = progress.layout.key or "key"
        yield f"{many(progress.keys, 'key')} in {field!r}, with a model for each"
    if alike := [" and ".join(map(repr, keys)) for keys in progress.alike_keys]:
        yield f"Keys that differ only in case have separate models: {_some(alike)}"
    if progress.encoding != "utf-8":
        yield f"New text files are read as {progress.encoding}, until --encoding names another"
    if progress.types:
        yield f"Features: {_some(f'{name} ({kind})' for name, kind in progress.types.items())}"


def _scores(progress: Progress) -> Iterator[str]:
    totals = progress.totals
    scored, all_time = totals["scored"], progress.all_time
    if "reviews" in totals:
        yield f"Sent to review: {totals['reviews']:,.0f} of {totals['records']:,.0f}"
    if scored and all_time.get("unlabelled", 0) >= 1:
        right = all_time["correct"] + all_time["expected"]
        accuracy = right / (all_time["scored"] + all_time["unlabelled"])
        yield f"Accuracy so far is about {accuracy:.1%}, allowing for which records were reviewed"
    elif scored and totals["tags"]:
        first = f"the likeliest tag is right in {totals['correct'] / scored:.1%}"
        f1 = 2 * totals["tag_hits"] / totals["tags"]
        yield f"Micro F1 {f1:.3f} on {many(scored, 'label')}; {first}"
    elif scored and "correct" in totals:
        baseline = f"always the commonest class: {totals['majority_correct'] / scored:.1%}"
        yield f"Accuracy {totals['correct'] / scored:.1%} on {many(scored, 'label')} ({baseline})"
        yield from sorted_warning(scored, totals["majority_correct"], totals["repeat_correct"])
    elif scored:
        coverage = f"{totals['covered'] / scored:.1%} within the 95% interval"
        yield f"Mean absolute error {totals['absolute_error'] / scored:.4g}; {coverage}"
    elif totals["labels"] and "correct" in totals:
        yield "Nothing to score yet: these records were predicted before any label was learnt"
    if "inaccurate" in progress.hints and totals["correct"] <= scored / 2:
        yield progress.hints["inaccurate"]
    if "unlabelled" in progress.hints and not progress.all_time.get("labels"):
        yield progress.hints["unlabelled"]


def _counts(progress: Progress) -> Iterator[str]:
    totals, all_time = progress.totals, progress.all_time
    for count, what in (
        (progress.read_again, "Rejected rows that were read again"),
        (totals["corrections"], "Corrections"),
        (totals["edits"], "Records replaced by others with the same id"),
        (totals["reused_ids"], "New records with the id of an older one (if edits, use --edits)"),
        (totals["duplicates"], "Repeats, not learnt again"),
        (all_time.get("pending_records"), "Records waiting for a label"),
        (all_time.get("pending_labels"), "Labels waiting for their record"),
        *((count, f"Passed over, as {what}") for what, count in progress.passed.items()),
        (totals["alarms"], "Alarms"),
    ):
        if count:
            yield f"{what}: {count:,.0f}"


def _noted(progress: Progress, kind: str) -> list[tuple[str, int]]:
    return [(about, count) for (own, about), count in progress.notes.most_common() if own == kind]


def _troubles(progress: Progress, folder: str) -> Iterator[str]:
    if blanks := [f"{label!r} ({count:,})" for label, count in _noted(progress, "no label")]:
        yield f"Taken as no label: {_some(blanks)}. If one is a class, set no_label in [fields]."
    if progress.rows["waiting"] and progress.totals["pending_labels"] > 0:
        shapes = _noted(progress, "no text") or _noted(progress, "no field for text")
        fields = f" Those here have the fields {shapes[0][0]}." if shapes else ""
        yield (
            "A row with an id and a label but no text waits as a label. If these are records, their"
            f" text is null or under another name than {progress.layout.text or 'text'!r}.{fields}"
        )
    if progress.totals["corrections"] and progress.totals["reused_ids"]:
        yield (
            "Ids were used again, and labels were corrected. A label goes to the last record before"
            " it with its id, so give each day's records before their labels."
        )
    for fields, count in _noted(progress, "no field for labels")[
        : bool(progress.all_time.get("labels"))
    ]:
        yield f"Only predicted, as they have no field for a label: {count:,} with {fields}"
    if progress.causes:
        cause = max(progress.causes.values(), key=lambda cause: cause.count)
        yield f"Most rejections ({cause.count:,}) are like {cause.place}: {cause.reason}"
        remedy = "Run again with that flag to read them." if " --" in cause.reason else ""
        yield f"{remedy or _REMEDIES[cause.code]} See all with: bayes-stream cat {folder}/rejected"
