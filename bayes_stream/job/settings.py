"""A job's settings: from a job file, from flags, and from the folder that it goes on in."""

import difflib
import inspect
import math
import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, get_type_hints

import msgspec

import bayes_stream
from bayes_stream.formats.reading.records import Reading
from bayes_stream.learner.intake.layout import Layout
from bayes_stream.learner.output import TOP
from bayes_stream.learner.policy import Policy
from bayes_stream.learner.shards.cache import DEFAULT_CACHE_BYTES
from bayes_stream.learner.shards.shard import CHECKPOINT_EVERY, CLUSTER_SHARDS
from bayes_stream.models.base import Model
from bayes_stream.models.descriptions import imported
from bayes_stream.models.sequential import hypotheses

MODELS = {
    "auto": "AutoNB",
    "multinomial": "MultinomialNB",
    "bernoulli": "BernoulliNB",
    "complement": "ComplementNB",
    "categorical": "CategoricalNB",
    "gaussian": "GaussianNB",
    "mixed": "MixedNB",
    "tags": "MultiLabelNB",
    "regression": "BayesianRegression",
    "polynomial": "PolynomialPosterior",
    "hypotheses": "HypothesisPosterior",
    "ab": "ABTest",
    "changepoint": "ChangePoint",
}
HYPOTHESES: dict[str, Any] = {
    "bernoulli": hypotheses.Bernoulli,
    "categorical": hypotheses.Categorical,
    "gaussian": hypotheses.Gaussian,
    "poisson": hypotheses.Poisson,
    "beta_bernoulli": hypotheses.BetaBernoulli,
    "dirichlet_categorical": hypotheses.DirichletCategorical,
    "gamma_poisson": hypotheses.GammaPoisson,
    "normal_gamma": hypotheses.NormalGamma,
    "distribution": hypotheses.Distribution,
    "polynomial": hypotheses.Polynomial,
    "curve": hypotheses.Curve,
    "log_likelihood": hypotheses.LogLikelihood,
}
_Positive = Annotated[int, msgspec.Meta(gt=0)]


class SettingsError(ValueError):
    """A job was asked for wrongly."""

    exit_status = 2


class Job(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    model: dict[str, Any] = {}  # `kind` and the model's arguments
    fields: Layout = Layout()
    stream: Policy = Policy()
    input: Reading = Reading()
    top: Annotated[int, msgspec.Meta(ge=0)] = TOP
    slice: _Positive = 200_000  # records between a local job's commits, at most
    shards: _Positive = CLUSTER_SHARDS  # on a cluster
    checkpoint_every: Annotated[float, msgspec.Meta(ge=0)] = CHECKPOINT_EVERY
    cache_bytes: _Positive = DEFAULT_CACHE_BYTES
    allow_imports: bool = False


def merged(base: Mapping[str, Any], over: Mapping[str, Any]) -> dict[str, Any]:
    """`base` with those of `over`'s settings that were given."""
    result = dict(base)
    for name, value in over.items():
        if isinstance(value, Mapping) and name != "hypotheses":
            result[name] = merged(result.get(name) or {}, value)
            if not result[name]:
                del result[name]
        elif value is not None:
            result[name] = value
    return result


def read_job_file(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, UnicodeError, tomllib.TOMLDecodeError) as error:
        raise SettingsError(f"cannot read the job file {path}: {error}") from None


def job_from(given: Mapping[str, Any]) -> Job:
    try:
        return msgspec.convert(given, Job)
    except msgspec.ValidationError as error:
        problem, _, where = str(error).partition(" - at ")
        table, _, name = where.strip("`$.").partition(".")
        kind = get_type_hints(Job).get(table, Job)
        if "unknown field" in problem:
            problem += f"; it has {', '.join(kind.__struct_fields__)}"
        elif "enum" in problem:
            choices = re.findall(r"'(.*?)'", str(get_type_hints(kind)[name.split("[")[0]]))
            problem += f"; choose from {' '.join(choices)}"
        raise SettingsError(
            f"bad setting in {where.strip('`$.') or 'the job'}: {problem}"
        ) from None


def model_from(table: Mapping[str, Any]) -> Model:
    """The model that a job file's `[model]` table declares."""
    settings = dict(table)
    name = settings.pop("kind", "hypotheses" if "hypotheses" in settings else "auto")
    kind = kind_named(name)
    if name == "hypotheses":
        declared = settings.get("hypotheses")
        if not declared or not isinstance(declared, dict):
            raise SettingsError(
                "this model needs [model.hypotheses.NAME] tables in a --config file"
            )
        settings["hypotheses"] = {name: _hypothesis(name, h) for name, h in declared.items()}
    return made(kind, settings, f"the {name} model")


def kind_named(name: Any) -> Any:
    return _own(name, Model) or getattr(bayes_stream, _choice("model", name, MODELS))


def _hypothesis(name: str, table: Any) -> Any:
    if not isinstance(table, dict) or ("kind" in table) == ("model" in table):
        raise SettingsError(f"hypothesis {name!r} needs a `kind`, or a `model` if it learns")
    settings = dict(table)
    if "model" not in settings:
        given = settings.pop("kind")
        kind = _own(given, hypotheses.Hypothesis) or _choice(
            "kind of hypothesis", given, HYPOTHESES
        )
        return made(kind, settings, f"hypothesis {name!r}")
    if str(settings["model"]).startswith("river"):
        raise SettingsError(
            f"hypothesis {name!r}: a river model has no pickle-free state for a job"
        )
    return model_from({"kind": settings.pop("model"), **settings})


def _own(name: Any, base: type) -> Any:
    """A class of the user's, if the name is an import path."""
    if ":" not in str(name):
        return None
    if not (isinstance(kind := imported(name), type) and issubclass(kind, base)):
        raise SettingsError(f"{name} is not a subclass of bayes-stream's {base.__name__}")
    return kind


def _choice(what: str, name: Any, choices: Mapping[str, Any]) -> Any:
    if not isinstance(name, str) or name not in choices:
        raise SettingsError(f"there is no {what} {name!r}; choose from {', '.join(choices)}")
    return choices[name]


def made(kind: Any, settings: Mapping[str, Any], what: str) -> Any:
    accepted = list(inspect.signature(kind.__init__).parameters)[1:]
    for name in settings.keys() - accepted:
        close = difflib.get_close_matches(name, accepted, 1)
        guess = f" Did you mean {close[0]!r}?" if close else ""
        raise SettingsError(f"{what} has no setting {name!r}, only {', '.join(accepted)}.{guess}")
    if settings.get("half_life") == math.inf:  # neither a flag nor TOML can say None
        settings = {**settings, "half_life": None}
    try:
        return kind(**settings)
    except (TypeError, ValueError, AttributeError) as error:
        raise SettingsError(f"bad setting for {what}: {error}") from None
