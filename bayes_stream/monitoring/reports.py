"""The reports in a job's folder, by key."""

from collections.abc import Iterator

import numpy as np

from bayes_stream.formats import storage
from bayes_stream.formats.feed import Feed
from bayes_stream.formats.latest import Latest
from bayes_stream.formats.skimming import Report

_KEPT = (
    "events",
    "records",
    "scored",
    "majority_accuracy",
    "repeat_accuracy",
    "rejects",
    "alarms",
    "recent_accuracy",
)


class Busiest:
    """The last report of each key that has had events, or of one; those with most records first."""

    def __init__(self, folder: str, key: str | None = None) -> None:
        feed = Feed(storage.join(folder, "reports"))
        self._latest = found = Latest(feed, _KEPT)
        if not feed.keys and not storage.files_in(storage.join(folder, "reports")):
            raise ValueError(
                f"there are no reports in {folder}. A job writes them once it has read a record; a"
                " pipeline of your own needs WriteReports."
            )
        self._names, self._keys = list(feed.keys), found.present[found["events"][found.present] > 0]
        if key is not None:
            if (number := feed.keys.get(key.encode(errors="replace"), -1)) not in self._keys:
                others = [self._names[other].decode() for other in self._keys[:10]]
                raise ValueError(f"there is no key {key!r}, only {others}")
            self._keys = np.array([number])

    def __len__(self) -> int:
        return len(self._keys)

    def first(self, count: int | None = None) -> Iterator[Report]:
        keys, records = self._keys, self._latest["records"]
        if count is not None and count < len(keys):
            keys = keys[records[keys] >= np.sort(records[keys])[-count]]
        by_name = np.array(sorted(keys.tolist(), key=self._names.__getitem__), np.int64)
        return self._latest.reports(by_name[np.argsort(-records[by_name], kind="stable")][:count])

    def worst(self, count: int) -> Iterator[Report]:
        """By drift alarms and the share rejected, and then by recent accuracy."""
        alarms, rejects, events, accuracy = (
            self._latest[n][self._keys] for n in ("alarms", "rejects", "events", "recent_accuracy")
        )
        trouble = np.minimum(alarms, 1) + rejects / np.maximum(events + rejects, 1)
        order = np.lexsort((np.nan_to_num(accuracy, nan=1), -trouble))
        return self._latest.reports(self._keys[order[:count]])

    @property
    def rejected(self) -> int:
        """In all, with the records that had no key."""
        return int(self._latest["rejects"][self._latest.present].sum())

    @property
    def baselines(self) -> tuple[float, float, float]:
        """The labels scored, and how many were of the commonest class, and of the one before."""
        scored, majority, repeat = (self._latest[name][self._keys] for name in _KEPT[2:5])
        scored = scored * np.isfinite(repeat)
        return scored.sum(), np.nansum(scored * majority), np.nansum(scored * repeat)


def histories(folder: str, keys: list[str]) -> dict[str, list[Report]]:
    """For each key, one report for each count of events that has one, and all its drift events."""
    by_key: dict[str, dict[int, Report]] = {key: {} for key in keys}
    wanted, feed = set(map(str.encode, keys)), Feed(storage.join(folder, "reports"), True)
    for report in (
        skimmed.report(row)
        for skimmed in feed.everything()
        for row, key in enumerate(skimmed.keys)
        if key in wanted
    ):
        history = by_key[report["key"]]
        if report["dropped"]:
            history.clear()
            continue
        earlier = history.get(report["events"], {}).get("drift", [])
        drift = earlier + [event for event in report["drift"] if event not in earlier]
        labels = [row["labels"] for row in report.pop("classes")]
        labels = labels or next(reversed(history.values()), {}).get("class_labels", [])
        history[report["events"]] = report | {"class_labels": labels, "drift": drift}
    return {key: [history[events] for events in sorted(history)] for key, history in by_key.items()}
