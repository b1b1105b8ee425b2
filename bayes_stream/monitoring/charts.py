"""The charts of the HTML report, as SVG."""

import io
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.dates import ConciseDateFormatter
from matplotlib.figure import Figure

from bayes_stream.compiled import Array
from bayes_stream.formats.skimming import Report
from bayes_stream.learner.learner import Learner

_STYLE: Any = {
    "svg.fonttype": "none",  # text stays text, and the browser finds a font for any script
    "text.parse_math": False,  # a label may hold dollar signs
    "font.size": 9,
    "font.sans-serif": ["DejaVu Sans"],
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
}
_MOST_IN_MATRIX, _MOST_LINES, _LONGEST_NAME = 100, 8, 30
_BLUE, _GREY, _RED = "#1f6fb2", "#8a8a8a", "#c8372d"


def svg(draw: Callable[..., None], size: tuple[float, float], *arguments: Any) -> str:
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")
        figure, out = Figure(size, layout="constrained"), io.StringIO()
        draw(figure.subplots(), *arguments)
        figure.savefig(
            out, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type"))
        )
    return out.getvalue()[out.getvalue().index("<svg") :]


def _short(name: str) -> str:
    name = "".join(c if c.isprintable() else " " for c in name)
    return name if len(name) <= _LONGEST_NAME else f"{name[: _LONGEST_NAME - 1]}…"


def _over_time(axes: Any, history: Sequence[Report], lines: dict[str, Any]) -> None:
    """`lines` gives each one's values and style, by name. Alarms are marked."""
    times = [report["event_time"] for report in history]
    timed = all(times) and len(set(times)) > len(times) / 2
    along = times if timed else [report["events"] for report in history]
    axes.set_xlabel("event time" if timed else "events")
    drawn = [
        axes.plot(along, np.array(values, float), marker="." * (len(along) < 20), **style)[0]
        for values, style in lines.values()
    ]
    names = list(map(_short, lines))
    if timed:
        axes.xaxis.set_major_formatter(ConciseDateFormatter(axes.xaxis.get_major_locator()))
    alarms = [at for at, report in zip(along, history) if any(d["alarm"] for d in report["drift"])]
    if alarms:
        ticks = axes.vlines(
            alarms, 0, 1, _RED, alpha=0.35, lw=0.8, transform=axes.get_xaxis_transform()
        )
        drawn, names = [*drawn, ticks], [*names, "drift alarm"]
    axes.legend(drawn, names, loc="lower left", bbox_to_anchor=(0, 1), ncols=5)


def accuracy(axes: Any, history: Sequence[Report]) -> None:
    styles = {
        "accuracy": ("recent_accuracy", {"color": _BLUE, "lw": 1.8}),
        "estimated without labels": ("recent_estimated_accuracy", {"color": _BLUE, "ls": ":"}),
        "commonest class": ("recent_majority_accuracy", {"color": _GREY}),
        "last label": ("recent_repeat_accuracy", {"color": _GREY, "ls": "--"}),
    }
    lines = {name: ([r[field] for r in history], style) for name, (field, style) in styles.items()}
    _over_time(axes, history, lines)
    axes.set(ylim=(0, 1.02), ylabel="recent accuracy")


def error(axes: Any, history: Sequence[Report]) -> None:
    values = [report["recent_mean_absolute_error"] for report in history]
    _over_time(axes, history, {"recent mean absolute error": (values, {"color": _BLUE})})
    axes.set_ylim(bottom=0)


def posterior(axes: Any, history: Sequence[Report]) -> None:
    peaks = {name: max(r["posterior"][name] for r in history) for name in history[-1]["posterior"]}
    shown = sorted(peaks, key=peaks.__getitem__, reverse=True)[:_MOST_LINES]
    _over_time(axes, history, {n: ([r["posterior"][n] for r in history], {}) for n in shown})
    axes.set(ylim=(-0.02, 1.02), ylabel="probability")


def class_activity(axes: Any, history: Sequence[Report], names: Sequence[str]) -> None:
    """Each class's labels between reports, against its own busiest stretch."""
    totals = np.zeros((len(names), len(history) + 1))
    for column, report in enumerate(history, 1):
        totals[: len(report["class_labels"]), column] = report["class_labels"]
    shown = np.sort(np.argsort(-totals[:, -1], kind="stable")[:_MOST_IN_MATRIX])
    counts = np.diff(totals[shown])
    shares = counts / np.maximum(counts.sum(axis=0), 1)
    edges = [0, *(report["events"] for report in history)]
    shade = np.sqrt(shares / np.maximum(shares.max(axis=1, keepdims=True), 1e-9))
    axes.pcolormesh(
        edges, np.arange(len(shown) + 1) - 0.5, shade, cmap="Blues", vmin=0, rasterized=True
    )
    axes.set_yticks(range(len(shown)), [_short(names[row]) for row in shown], fontsize=7)
    axes.invert_yaxis()
    axes.set_xlabel("events")
    if all(report["event_time"] for report in history):
        marked = history[:: max(len(history) // 6, 1)]
        seconds = (history[-1]["event_time"] - history[0]["event_time"]).total_seconds()
        form = "%Y-%m-%d" if seconds > 10 * 86_400 else "%Y-%m-%d\n%H:%M:%S"
        axes.set_xticks(
            [r["events"] for r in marked], [f"{r['event_time']:{form}}" for r in marked]
        )
        axes.set_xlabel("event time")


def side_of_confusion(names: Sequence[str]) -> float:
    """In inches: room for the cells, and for the longest name beside them."""
    count, longest = min(len(names), _MOST_IN_MATRIX), max(map(len, map(_short, names)))
    return min(max(0.45 * count if count <= 12 else 0.12 * count, 2.4) + 0.07 * longest + 0.6, 10.5)


def confusion(axes: Any, matrix: Array, names: Sequence[str]) -> None:
    shown = np.argsort(-matrix.sum(axis=1), kind="stable")[:_MOST_IN_MATRIX]
    counts, labels = matrix[np.ix_(shown, shown)], [_short(names[row]) for row in shown]
    shares = counts / np.maximum(matrix.sum(axis=1)[shown, None], 1)
    axes.imshow(np.sqrt(shares), cmap="Blues", vmin=0, vmax=1, interpolation="none")
    few = len(shown) <= 12
    axes.set_xticks(range(len(shown)), labels, rotation=90, fontsize=9 if few else 6.5)
    axes.set_yticks(range(len(shown)), labels, fontsize=9 if few else 6.5)
    axes.set(xlabel="predicted", ylabel="label")
    if not few:
        return
    for (row, column), count in np.ndenumerate(counts):
        colour = "white" if shares[row, column] > 0.4 else "black"
        axes.text(column, row, f"{count:,}", ha="center", va="center", color=colour)


def calibration(axes: Any, bins: Array) -> None:
    count, right, confidence = bins[bins[:, 0] > 0].T
    axes.plot([0, 1], [0, 1], color=_GREY, lw=0.8)
    axes.scatter(
        confidence / count, right / count, 8 + 250 * count / count.sum(), _BLUE, clip_on=False
    )
    axes.set(xlabel="confidence", ylabel="share right", xlim=(0, 1), ylim=(0, 1), aspect=1)


def curve(axes: Any, learner: Learner, field: str) -> None:
    xs, ys = np.array([(x, y) for _, x, y in learner.alarms.points]).T
    grid = np.linspace(xs.min(), xs.max(), 200).tolist()
    forecasts = learner.model.step_many([{field: x} for x in grid], [None] * 200, [0.0] * 200)
    mean, stddev = forecasts.values[:, 0], forecasts.values[:, 1]
    axes.fill_between(grid, mean - 1.96 * stddev, mean + 1.96 * stddev, alpha=0.2, label="95% band")
    axes.plot(grid, mean, color=_BLUE, label="mean")
    axes.scatter(xs, ys, 6, _GREY, label="recent points")
    axes.set(xlabel=_short(field), ylabel="label")
    axes.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=3)


def arms(axes: Any, rows: Sequence[Any]) -> None:
    rates, lows, highs = (np.array([row[name] for row in rows]) for name in ("rate", "low", "high"))
    axes.hlines(range(len(rows)), lows, highs, _BLUE, lw=2)
    axes.scatter(rates, range(len(rows)), 40, _BLUE)
    axes.set_yticks(range(len(rows)), [_short(row["name"]) for row in rows])
    axes.set(ylim=(len(rows) - 0.5, -0.5), xlabel="rate, with its 95% interval")


def series(axes: Any, model: Any) -> None:
    recent = model.recent
    axes.plot(list(recent), list(recent.values()), color=_BLUE, lw=0.9)
    for change in (change for change in model.changes if change.onset in recent):
        axes.axvline(change.onset - 0.5, color=_RED, lw=1)
    axes.set(xlabel="label, with changes in red and spikes left out", ylabel="value")
