"""Reports to Prometheus. Workers are never scraped, so retries and rescaling change no figure."""

import logging
import threading
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
from prometheus_client import CollectorRegistry, start_http_server
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily

from bayes_stream.compiled import Array, kernel
from bayes_stream.formats import storage
from bayes_stream.formats.feed import Feed, News, RewrittenError, lengthen
from bayes_stream.formats.schemas import REJECT_CODES, SIGNALS
from bayes_stream.formats.skimming import Report
from bayes_stream.monitoring import SERIES_CLASSES, SERIES_KEYS, metrics
from bayes_stream.monitoring.metrics import PLAIN, TIMES, Metric

OTHER = "__other__"
_REFRESH, _REFRESH_REMOTE = 0.5, 5.0  # seconds
# One column of numbers for each series that a key has, whatever its classes. All of a counter's
# series start at zero, or Prometheus would miss their first rise.
_COLUMNS: list[tuple[Metric, str | None]] = [
    *((metric, None) for metric in PLAIN + TIMES),
    *((metrics.COUNTED[0], code) for code in REJECT_CODES),
    *((metrics.COUNTED[1], signal) for signal in SIGNALS),
]
_IS_COUNTER = np.array([metric.name.endswith("_total") for metric, _ in _COLUMNS])
_FIELDS = [metric.field for metric in PLAIN + TIMES]
_WEIGHT_OF = np.array([_FIELDS.index(m.weight) if m.weight else -1 for m, _ in _COLUMNS])
_TIMES = slice(len(PLAIN), len(_FIELDS))


def _numbers(report: Report) -> list[Any]:
    times = [report[metric.field] and report[metric.field].timestamp() for metric in TIMES]
    counted = [report[m.field].get(name, 0) for m, name in _COLUMNS[len(PLAIN) + len(TIMES) :]]
    return [report.get(metric.field, 0) for metric in PLAIN] + times + counted


@kernel
def _replace(table: Array, keys: Array, numbers: Array, gone: Array, sums: Array) -> None:
    """Put each key's numbers in place of its old ones, in the table and in the weighted sums.

    A key that is `gone` leaves its counts, so that no counter falls.
    """
    for row, key in enumerate(keys):
        old, new = table[key], numbers[row]
        for column, by in enumerate(_WEIGHT_OF):
            for sign, values in (-1.0, old), (1.0, new):
                if not np.isnan(values[column]) and not (
                    gone[row] and (sign > 0 or _IS_COUNTER[column])
                ):
                    weight = sign * (values[by] if by >= 0 else 1.0)
                    sums[0, column] += weight * values[column]
                    sums[1, column] += weight
        for column in range(len(new)):
            old[column] = 0.0 if gone[row] else new[column]


class _Rest:
    """The keys past the cap, as one. They are known by their numbers in the feed."""

    def __init__(self) -> None:
        self.has, self.used = np.zeros(0, bool), False
        self._table, self._sums = np.zeros((0, len(_COLUMNS))), np.zeros((2, len(_COLUMNS)))
        self._times = np.full(len(TIMES), np.nan)

    def update(self, news: News) -> None:
        skimmed, rows, keys = news
        numbers, self.used = np.zeros((len(rows), len(_COLUMNS))), True
        numbers[:, : len(_FIELDS)] = skimmed.of(rows, _FIELDS)
        numbers[:, _TIMES] /= 1e6
        for index in np.flatnonzero(skimmed["rejects"][rows] + skimmed["alarms"][rows]).tolist():
            numbers[index] = np.array(_numbers(skimmed.report(rows[index])), float)
        lengthen(self._table, len(self.has))
        _replace(self._table, keys, numbers, skimmed["dropped"][rows] > 0, self._sums)
        self._times = np.fmax(self._times, np.fmax.reduce(numbers[:, _TIMES]))

    def numbers(self) -> list[Any]:
        totals, weights = self._sums
        means = np.divide(totals, weights, out=np.full(len(totals), np.nan), where=weights > 0)
        result = np.where(_WEIGHT_OF >= 0, means, totals)
        result[_TIMES] = self._times
        return [None if np.isnan(value) else value for value in result.tolist()]


def _capped(values: dict[str, Any], most: int, summed: bool) -> dict[str, float]:
    """The first names keep their series, so that each stays itself. The rest are summed or left."""
    names = [name for name in values if name != OTHER][:most]
    capped = {name: values[name] for name in names}
    if summed and len(capped) < len(values):
        capped[OTHER] = np.nansum([value for name, value in values.items() if name not in capped])
    return {name: value for name, value in capped.items() if not np.isnan(value)}


class ReportCollector:
    """The first `max_keys` keys to report get series of their own; the others share one."""

    def __init__(
        self,
        folder: str,
        max_keys: int = SERIES_KEYS,
        max_classes: int = SERIES_CLASSES,
        vitals: Callable[[str], Mapping[str, float]] = lambda _: {},
    ):
        """`vitals` gives the figures of the job in a folder that its reports do not have."""
        self._vitals, self._carried = vitals, np.zeros(len(_COLUMNS))
        self._folder, self._max_keys, self._max_classes = folder, max_keys, max_classes
        self.period = _REFRESH_REMOTE if storage.is_remote(folder) else _REFRESH
        self._lock = threading.Lock()
        self._families: list[Any] = []
        self._reset()

    def _reset(self) -> None:
        self._feed, self._rest = Feed(storage.join(self._folder, "reports")), _Rest()
        self._named: dict[int, Report] = {}
        self._stale = True

    def refresh(self) -> None:
        """Read new reports. Scrapes serve the last result, so they never wait for this."""
        with self._lock:
            try:
                for news in self._feed.news():
                    self._take(news)
            except RewrittenError:
                before, used = np.array(self._others(), float), self._rest.used
                self._reset()
                for news in self._feed.news():
                    self._take(news)
                self._rest.used |= used
                fall = np.nan_to_num(before) - np.nan_to_num(np.array(self._others(), float))
                self._carried += fall.clip(0) * _IS_COUNTER
            if self._stale:
                self._families, self._stale = self._build(), False

    def _others(self) -> list[Any]:
        """With the counts of any keys that were among them, and have been dropped."""
        pairs = zip(self._rest.numbers(), self._carried.tolist())
        return [(value or 0) + carried if carried else value for value, carried in pairs]

    def _take(self, news: News) -> None:
        (skimmed, rows, keys), named, of_the_rest = news, self._named, []
        lengthen(in_rest := self._rest.has, len(self._feed.keys))
        other, stays = self._feed.keys.get(OTHER.encode()), skimmed["dropped"][rows] == 0
        for index, (key, is_here) in enumerate(zip(keys.tolist(), stays.tolist())):
            if key not in named and (len(named) >= self._max_keys or key == other or in_rest[key]):
                in_rest[key] = is_here
                of_the_rest.append(index)
            elif is_here:
                report = skimmed.report(rows[index])
                named[key] = report | {
                    "classes": report["classes"] or named.get(key, report)["classes"]
                }
            else:
                named.pop(key, None)
        if of_the_rest:
            self._rest.update(News(skimmed, rows[of_the_rest], keys[of_the_rest]))
        self._stale |= bool(len(rows))

    def _build(self) -> list[Any]:
        families = {metric: _family(metric) for metric in metrics.ALL}
        named = {report["key"]: report for report in self._named.values()}
        rows = {key: _numbers(report) for key, report in named.items()}
        for key, row in (rows | {OTHER: self._others()} if self._rest.used else rows).items():
            for (metric, name), value in zip(_COLUMNS, row):
                if value is not None:
                    families[metric].add_metric([key, name] if name else [key], value * metric.unit)
        for key, report in named.items():
            for metric, values in _by_name(report).items():
                for name, value in _capped(values, self._max_classes, not metric.weight).items():
                    families[metric].add_metric([key, name], value)
            if report["event_time"]:
                lateness = report["written_at"] - report["event_time"]
                families[metrics.TO_COMMIT].add_metric([key], lateness.total_seconds())
        used = sum(report["events"] > 0 for report in self._named.values())  # not rejects alone
        families[metrics.KEYS].add_metric([], used + np.count_nonzero(self._rest.has))
        return [family for family in families.values() if family.samples]

    def collect(self) -> Iterator[Any]:
        yield from self._families
        vitals = self._vitals(self._folder)
        for metric in (metric for metric in metrics.OF_THE_JOB if metric.field in vitals):
            (family := _family(metric)).add_metric([], vitals[metric.field])
            yield family


def _by_name(report: Report) -> dict[Metric, dict[str, Any]]:
    """Format 1 lacks some of these."""
    listed = ("classes", metrics.BY_CLASS), ("arms", metrics.BY_ARM)
    found = {
        m: {row["name"]: row[m.field] for row in report.get(rows, ())}
        for rows, own in listed
        for m in own
    }
    found |= {metric: report.get(metric.field, {}) for metric in metrics.BY_NAME}
    found[metrics.FIELD_ALARMS] = {
        name: n for name, n in report.get("field_alarms", {}).items() if n
    }
    return found | {metrics.DECIDED: {report["decided"]: 1} if report["decided"] else {}}


def _family(metric: Metric) -> Any:
    kind = CounterMetricFamily if metric.name.endswith("_total") else GaugeMetricFamily
    labels = [] if metric in metrics.OF_THE_JOB else ["key", *filter(None, [metric.label])]
    return kind(metrics.PREFIX + metric.name, metric.help, labels=labels)


def serve(collector: ReportCollector, port: int, host: str, stop: threading.Event) -> int:
    """Serve and refresh in the background until `stop` is set. Returns the port."""
    registry = CollectorRegistry()
    registry.register(collector)
    try:
        server, _ = start_http_server(port, host, registry)
    except OSError as error:
        raise OSError(f"cannot serve metrics on {host}:{port}: {error.strerror}") from None

    def keep_fresh() -> None:
        while True:
            try:
                collector.refresh()
            except Exception as error:  # storage may be away for a while; the old figures stay
                logging.getLogger(__name__).warning("cannot read the reports: %s", error)
            if stop.wait(collector.period):
                server.shutdown()
                server.server_close()
                return

    threading.Thread(target=keep_fresh, daemon=True).start()
    return server.server_port
