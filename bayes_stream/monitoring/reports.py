"""The reports in a job's folder, by key."""

from bayes_stream.formats import feed, storage
from bayes_stream.formats.feed import Feed, Report


def latest(folder: str) -> dict[str, Report]:
    return feed.latest(Feed(storage.join(folder, "reports")))


def busiest(folder: str, key: str | None = None) -> list[Report]:
    """The last report of each key that has had events, or of one; those with most records first."""
    if not (found_last := latest(folder)) and not storage.files_in(storage.join(folder, "reports")):
        raise ValueError(
            f"there are no reports in {folder}. A job writes them once it has read a record; a"
            " pipeline of your own needs WriteReports."
        )
    used = {name: report for name, report in found_last.items() if report["events"]}
    if key is not None and key not in used:
        raise ValueError(f"there is no key {key!r}, only {list(used)[:10]}")
    found = used.values() if key is None else [used[key]]
    return sorted(found, key=lambda report: (-report["records"], report["key"]))


def histories(folder: str, keys: list[str]) -> dict[str, list[Report]]:
    """For each key, one report for each count of events that has one, and all its drift events."""
    by_key: dict[str, dict[int, Report]] = {key: {} for key in keys}
    for report in Feed(storage.join(folder, "reports"), from_the_first=True).everything():
        if (history := by_key.get(report["key"])) is None:
            continue
        if report["dropped"]:
            history.clear()
            continue
        earlier = history.get(report["events"], {}).get("drift", [])
        drift = earlier + [event for event in report["drift"] if event not in earlier]
        labels = [row["labels"] for row in report.pop("classes")]
        labels = labels or next(reversed(history.values()), {}).get("class_labels", [])
        history[report["events"]] = report | {"class_labels": labels, "drift": drift}
    return {key: [history[events] for events in sorted(history)] for key, history in by_key.items()}
