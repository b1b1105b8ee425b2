"""Online Bayesian learning for Apache Beam.

The models are river estimators and need no Beam. The transforms are in `bayes_stream.beam`.
"""

from importlib import import_module
from typing import Any

_MODULES = {
    "ABTest": "models.sequential.experiments",
    "ChangePoint": "models.sequential.changes.model",
    "AutoNB": "models.naive_bayes.auto.model",
    "BernoulliNB": "models.naive_bayes.exact.variants",
    "CategoricalNB": "models.naive_bayes.exact.variants",
    "Classifier": "models.custom",
    "ComplementNB": "models.naive_bayes.exact.variants",
    "GaussianNB": "models.naive_bayes.exact.variants",
    "MixedNB": "models.naive_bayes.exact.variants",
    "Model": "models.base",
    "MultiLabelNB": "models.naive_bayes.tags.model",
    "MultinomialNB": "models.naive_bayes.exact.variants",
    "BayesianRegression": "models.regression.linear",
    "HypothesisPosterior": "models.sequential.posterior",
    "PolynomialPosterior": "models.regression.polynomial",
    "Served": "learner.serving",
    "hypotheses": "models.sequential.hypotheses",
    "load_model": "models.base",
    "tokenize": "features.listing",
}
__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    # Imported on first use, so that `bayes-stream --help` does not wait for Numba.
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module = import_module(f"{__name__}.{_MODULES[name]}")
    return module if name == "hypotheses" else getattr(module, name)


def __dir__() -> list[str]:
    return __all__
