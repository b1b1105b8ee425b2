"""One self-contained HTML page about a job."""

from collections.abc import Iterator
from importlib import resources
from typing import Any

import jinja2
from markupsafe import Markup

from bayes_stream.features.fields import spelling
from bayes_stream.formats.skimming import Report
from bayes_stream.learner.learner import Learner
from bayes_stream.learner.reporting import report_on
from bayes_stream.learner.serving import Served
from bayes_stream.monitoring import charts, reports

MOST_KEYS = 12
_MOST_DRIFT = _MOST_LISTED = 50
_WIDE = 10.5, 3.0


def _charts(
    learner: Learner, history: list[Report]
) -> Iterator[tuple[str, Any, Any, tuple[Any, ...]]]:
    last, names = history[-1], learner.names
    if arms := last.get("arms"):
        yield "Arms", charts.arms, (10.5, 1 + 0.35 * len(arms)), (arms,)
    elif hasattr(learner.model, "changes"):
        yield "The series", charts.series, _WIDE, (learner.model,)
    elif learner.classes:
        yield "Accuracy", charts.accuracy, _WIDE, (history,)
        if last["scored"]:
            rows = min(len(names), 100)
            side = charts.side_of_confusion(names)
            if not learner.model.has_tags:
                matrix = learner.scores.confusion(len(names))
                yield "Confusion", charts.confusion, (side, side), (matrix, names)
            yield "Calibration", charts.calibration, (3.6, 3.6), (learner.scores.bins[0],)
            size = 10.5, 1.3 + 0.125 * rows
            yield "When each class was seen", charts.class_activity, size, (history, names)
    elif last["mean_absolute_error"] is not None:
        yield "Error", charts.error, _WIDE, (history,)
        if len(fields := {field for field, _, _ in learner.alarms.points}) == 1:
            yield "Fitted curve", charts.curve, _WIDE, (learner, *fields)
    if last["posterior"]:
        yield "Hypotheses", charts.posterior, _WIDE, (history,)


def _section(learner: Learner, report: Report, history: list[Report]) -> dict[str, Any]:
    model, drift = learner.model, [event for past in history for event in past["drift"]]
    words = model.top_words(8)
    return {
        "report": report | {"classes": report["classes"] or report_on(learner)["classes"]},
        "charts": [
            (title, Markup(charts.svg(draw, size, *arguments)))  # Matplotlib escapes its text
            for title, draw, size, arguments in _charts(learner, history)
        ],
        "changes": getattr(model, "changes", None),
        "coefficients": model.coefficients_by_term,
        "stddevs": model.coefficient_stddevs,
        "keywords": {spelling(name): found for name, found in words.items()},
        "alarms": [
            event for event in drift if event["alarm"] and event["signal"] != "change_point"
        ][::-1][:_MOST_DRIFT],
    }


def _figure(value: float | None, form: str = ".3g") -> str:
    return "–" if value is None or value != value else format(value, form)


def render(folder: str, key: str | None = None, allow_imports: bool = False) -> str:
    """A page about one key, or the worst few."""
    served = Served(folder, allow_imports)
    busiest = reports.Busiest(folder, key)
    shown = {report["key"]: report for report in busiest.worst(MOST_KEYS)}
    histories = reports.histories(folder, list(shown))
    sections = [_section(served.learner(name), shown[name], histories[name]) for name in shown]
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.filters["figure"] = _figure
    template = resources.files(__package__).joinpath("page.html").read_text(encoding="utf-8")
    return environment.from_string(template).render(
        sections=sections,
        keys=len(busiest),
        worst=list(busiest.worst(_MOST_LISTED)),
        rejected=busiest.rejected,
    )
