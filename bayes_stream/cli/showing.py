"""How reports are laid out in a terminal."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from bayes_stream.cli.terminal import figure, many, out, say, table

MOST_KEYS, _MOST_CLASSES = 20, 100


def overview(
    reports: Sequence[Mapping[str, Any]], keys: int, baselines: Sequence[float], rejected: int
) -> None:
    """A line for each of the busiest of so many keys."""
    columns = {"records": ("records", ",")}
    if all(report["mean_absolute_error"] is None for report in reports):
        columns |= {"accuracy": ("accuracy", ".1%"), "recent": ("recent_accuracy", ".1%")}
        columns |= {"baseline": ("majority_accuracy", ".1%")}
        if any(report.get("micro_f1") is not None for report in reports):
            columns |= {"micro F1": ("micro_f1", ".3f"), "macro F1": ("macro_f1", ".3f")}
    else:
        columns |= {"error": ("mean_absolute_error", ".4g"), "coverage": ("coverage", ".1%")}
    columns |= {"log loss": ("log_loss", ".3f"), "pending": ("pending_records", ",")}
    if any(report["pending_labels"] for report in reports):
        columns["early labels"] = "pending_labels", ","
    rows = (
        [
            r["key"] or "(all)",
            *(figure(r[f], form) for f, form in columns.values()),
            sum(r["alarms"].values()),
        ]
        for r in reports
    )
    table(["key", *columns, "drift"], rows, range(1, len(columns) + 2))
    if rejected:
        say(f"{rejected:,} rejected in all; `bayes-stream cat` on the job's rejected/ says why")
    for line in sorted_warning(*baselines):
        say(line)
    if keys > len(reports):
        say(f"and {keys - len(reports):,} more keys; see --for and --json")


def details(report: Mapping[str, Any]) -> None:
    """A key's keywords, coefficients or posterior."""
    title = f"{report['key']}: " if report["key"] else ""
    if report.get("arms"):
        _arms(title, report)
    if "changes" in report:
        _changes(title, report)
    if report["learned"] and (posterior := report["posterior"]):
        after = report["decided_after"]
        status = f"passed the threshold after {many(after, 'label')}" if after else "leads"
        out.print()
        say(f"{title}{report['leading']} {status}")
        ranked = sorted(posterior.items(), key=lambda item: -item[1])[:_MOST_CLASSES]
        table(
            ["hypothesis", "probability"], ((name, f"{p:.4g}") for name, p in ranked), range(1, 2)
        )
    if coefficients := report.get("coefficients"):
        out.print()
        stddevs = report["coefficient_stddevs"]
        terms = (
            (n, f"{value:.6g}", figure(stddevs.get(n), ".2g")) for n, value in coefficients.items()
        )
        table([f"{title}term", "coefficient", "stddev"], terms, range(1, 3))
        out.print()
    elif keywords := report.get("keywords"):
        out.print()
        classes = sorted(report["classes"], key=lambda row: -row["labels"])[:_MOST_CLASSES]
        rows = (
            (
                row["name"],
                f"{row['labels']:,}",
                figure(row["recall"], ".0%"),
                ", ".join(keywords[row["name"]][:6]),
            )
            for row in classes
            if row["name"] in keywords
        )
        table([f"{title}class", "scored", "recall", "keywords"], rows, range(1, 3))


def _arms(title: str, report: Mapping[str, Any]) -> None:
    decided, after = report["decided"], many(report["decided_after"] or report["learned"], "label")
    verdict = "The arms are equivalent" if decided == "equivalent" else f"{decided} wins"
    say(f"{title}{verdict if decided else 'No decision yet'}, after {after}")
    if report["alarms"].get("uneven_assignment"):
        say("The arms have not had their shares of the trials, so distrust the result.")
    forms = {"trials": ",.0f", "rate": ".4g", "low": ".4g", "high": ".4g"}
    forms |= {"chance_best": ".1%", "lift": "+.1%", "expected_loss": ".2g"}
    rows = (
        [arm["name"], *(figure(arm[n], form) for n, form in forms.items())]
        for arm in report["arms"]
    )
    table(["arm", "trials", "rate", "95% from", "to", "best", "lift", "loss"], rows, range(1, 8))
    out.print()


def _changes(title: str, report: Mapping[str, Any]) -> None:
    say(f"{title}{many(len(report['changes']), 'change')} in {many(report['learned'], 'label')}")
    forms = {"onset": ",", "probability": ".1%", "before": ".4g", "after": ".4g"}
    if changes := report["changes"][-_MOST_CLASSES:]:
        table(
            list(forms),
            ([figure(c[n], form) for n, form in forms.items()] for c in changes),
            range(4),
        )
    out.print()


def sorted_warning(scored: float, majority_right: float, repeat_right: float) -> Iterator[str]:
    """If the last label makes under half the errors of the commonest class, beyond chance."""
    errors, fewer = scored - majority_right, scored - repeat_right
    if errors > 2 * fewer and errors - fewer > 3 * abs(errors + fewer) ** 0.5:
        yield (
            f"The input is sorted, or comes in runs: repeating the last label would score"
            f" {repeat_right / scored:.1%}. So this accuracy is no guide to records that come in"
            " another order. To measure that, `predict` some that were held out."
        )
