"""What `evaluate` prints."""

from collections.abc import Iterator, Mapping
from typing import Any

from bayes_stream.cli.terminal import figure, many, out, say, table

_MOST_CLASSES = 200


def show(figures: Mapping[str, Any], folder: str, against: str | None) -> None:
    for line in _headlines(figures):
        say(line)
    for headings, rows in _tables(figures) if "classes" in figures else ():
        out.print()
        table(headings, rows, range(2 if "count" in headings else 1, 4))
    if against:
        out.print()
        for line in _headlines(figures["against"]):
            say(f"{against}: {line}")
        say(_verdict(figures["comparison"], folder, against))


def _headlines(figures: Mapping[str, Any]) -> Iterator[str]:
    records = many(figures["records"], "record")
    if "classes" in figures:
        low, high = figures["interval"]
        interval = f"95% interval: {low:.1%} to {high:.1%}"
        yield f"Accuracy {figures['accuracy']:.1%} on {records} ({interval})"
        if figures.get("micro_f1") is not None:
            f1s = f"micro F1 {figures['micro_f1']:.3f} and macro F1 {figures['macro_f1']:.3f}"
            yield f"That is of the likeliest tag. The decided lists have {f1s}."
        baseline = f"always the commonest class would score {figures['majority_accuracy']:.1%}"
        yield f"Log loss {figures['log_loss']:.3f}; {baseline}"
    else:
        coverage = f"{figures['coverage']:.1%} within the 95% interval"
        yield f"Mean absolute error {figures['mean_absolute_error']:.4g} on {records}; {coverage}"
    for name, what in (
        ("already_learnt", "Already learnt by the job, which flatters the score"),
        ("unanswered", "Not answered" + ", and so wrong" * ("classes" in figures)),
        ("unlabelled", "Left out, as they have no label"),
        ("unreadable", "Left out, as they cannot be read"),
    ):
        if figures[name]:
            yield f"{what}: {figures[name]:,}"
    if figures["first_error"]:
        yield f"For example {figures['first_error']}"


def _tables(figures: Mapping[str, Any]) -> Iterator[tuple[list[str], list[list[str]]]]:
    def shares(row: Mapping[str, Any], *names: str) -> list[str]:
        return [figure(row[name], ".1%") for name in names]

    classes = figures["classes"][:_MOST_CLASSES]
    rows = [[c["name"], f"{c['labels']:,}", *shares(c, "precision", "recall")] for c in classes]
    yield ["class", "labels", "precision", "recall"], rows
    if rows := [[c["label"], c["prediction"], f"{c['count']:,}"] for c in figures["confused"]]:
        yield ["label", "taken for", "count"], rows
    levels = figures["by_confidence"]
    rows = [[f"{c['confidence']:.2f}", *shares(c, "coverage", "precision")] for c in levels]
    yield ["confidence at least", "coverage", "precision"], rows


def _verdict(comparison: Mapping[str, Any], folder: str, against: str) -> str:
    better, worse = comparison["better"], comparison["worse"]
    counts = f"{folder} does better on {many(better, 'record')}, and {against} on {worse:,}."
    chance = f"(p = {comparison['p_value']:.2g})"
    if not comparison["beyond_chance"]:
        return f"{counts} That may be chance {chance}."
    return f"{counts} So {folder if better > worse else against} is better, beyond chance {chance}."
