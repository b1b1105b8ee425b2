"""Reports to Prometheus. Workers are never scraped, so retries and rescaling change no figure."""

import logging
import threading
from collections.abc import Iterator
from typing import Any

import numpy as np
from prometheus_client import CollectorRegistry, start_http_server
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily

from bayes_stream.formats import storage
from bayes_stream.formats.feed import Feed, Report, RewrittenError
from bayes_stream.formats.schemas import REJECT_CODES, SIGNALS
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
_COLUMN_OF = {metric.field: index for index, metric in enumerate(PLAIN)}


def _numbers(report: Report) -> list[Any]:
    times = [report[metric.field] and report[metric.field].timestamp() for metric in TIMES]
    counted = [report[m.field].get(name, 0) for m, name in _COLUMNS[len(PLAIN) + len(TIMES) :]]
    return [report.get(metric.field, 0) for metric in PLAIN] + times + counted


class _Rest:
    """The keys past the cap, as one."""

    def __init__(self) -> None:
        self.rows: dict[str, int] = {}
        self._free: list[int] = []
        self._table = np.full((1, len(_COLUMNS)), np.nan)
        self._gone = np.zeros(len(_COLUMNS))  # so that the sums do not fall when a key leaves
        self.used = False

    def update(self, report: Report) -> None:
        key, self.used = report["key"], True
        if key not in self.rows:
            self.rows[key] = self._free.pop() if self._free else len(self.rows)
            if self.rows[key] == len(self._table):
                self._table = np.vstack([self._table, np.full_like(self._table, np.nan)])
        row = self._table[self.rows[key]]
        if report["dropped"]:
            self._gone += np.where(_IS_COUNTER, np.nan_to_num(row), 0)
            self._free.append(self.rows.pop(key))
        row[:] = np.nan if report["dropped"] else _numbers(report)

    def numbers(self) -> list[Any]:
        result = []
        for column, gone, (metric, _) in zip(self._table.T, self._gone, _COLUMNS):
            known = ~np.isnan(column)
            if metric in TIMES:
                result.append(column[known].max() if known.any() else None)
            elif metric.weight:
                weights = self._table[known, _COLUMN_OF[metric.weight]]
                result.append(column[known] @ weights / weights.sum() if weights.sum() else None)
            else:
                result.append(column[known].sum() + gone)
        return result


def _capped(values: dict[str, Any], most: int, summed: bool) -> dict[str, float]:
    """The first names keep their series, so that each stays itself. The rest are summed or left."""
    names = [name for name in values if name != OTHER][:most]
    capped = {name: values[name] for name in names}
    if summed and len(capped) < len(values):
        capped[OTHER] = np.nansum([value for name, value in values.items() if name not in capped])
    return {name: value for name, value in capped.items() if not np.isnan(value)}


class ReportCollector:
    """The first `max_keys` keys to report get series of their own; the others share one."""

    def __init__(self, folder: str, max_keys: int = SERIES_KEYS, max_classes: int = SERIES_CLASSES):
        self._folder, self._max_keys, self._max_classes = folder, max_keys, max_classes
        self.period = _REFRESH_REMOTE if storage.is_remote(folder) else _REFRESH
        self._lock = threading.Lock()
        self._families: list[Any] = []
        self._reset()

    def _reset(self) -> None:
        self._feed, self._rest = Feed(storage.join(self._folder, "reports")), _Rest()
        self._named: dict[str, Report] = {}
        self._stale = True

    def refresh(self) -> None:
        """Read new reports. Scrapes serve the last result, so they never wait for this."""
        with self._lock:
            try:
                for report in self._feed.news():
                    self._take(report)
            except RewrittenError:
                self._reset()
                for report in self._feed.news():
                    self._take(report)
            if self._stale:
                self._families, self._stale = self._build(), False

    def _take(self, report: Report) -> None:
        key, self._stale = report["key"], True
        has_room = len(self._named) < self._max_keys and key != OTHER and key not in self._rest.rows
        if key not in self._named and not has_room:
            self._rest.update(report)
        elif report["dropped"]:
            self._named.pop(key, None)
        else:
            classes = report["classes"] or self._named.get(key, report)["classes"]
            self._named[key] = report | {"classes": classes}

    def _build(self) -> list[Any]:
        families = {metric: _family(metric) for metric in metrics.ALL}
        rows = {key: _numbers(report) for key, report in self._named.items()}
        for key, row in (rows | {OTHER: self._rest.numbers()} if self._rest.used else rows).items():
            for (metric, name), value in zip(_COLUMNS, row):
                if value is not None:
                    families[metric].add_metric([key, name] if name else [key], value)
        for key, report in self._named.items():
            by_name = {
                m: {c["name"]: c[m.field] for c in report["classes"]} for m in metrics.BY_CLASS
            }
            for metric, values in (by_name | {metrics.POSTERIOR: report["posterior"]}).items():
                for name, value in _capped(values, self._max_classes, not metric.weight).items():
                    families[metric].add_metric([key, name], value)
        used = sum(report["events"] > 0 for report in self._named.values())  # not rejects alone
        families[metrics.KEYS].add_metric([], used + len(self._rest.rows))
        return [family for family in families.values() if family.samples]

    def collect(self) -> Iterator[Any]:
        return iter(self._families)


def _family(metric: Metric) -> Any:
    kind = CounterMetricFamily if metric.name.endswith("_total") else GaugeMetricFamily
    labels = [] if metric is metrics.KEYS else ["key", *filter(None, [metric.label])]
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
