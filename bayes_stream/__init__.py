"""Online Bayesian learning for Apache Beam.

The models are river estimators and need no Beam. The transforms are in `bayes_stream.beam`.
"""

from importlib import import_module
from typing import Any

_MODULES = {
    "AutoNB": "models.auto",
    "BernoulliNB": "models.variants",
    "CategoricalNB": "models.variants",
    "ComplementNB": "models.variants",
    "GaussianNB": "models.variants",
    "MixedNB": "models.variants",
    "MultinomialNB": "models.variants",
    "BayesianRegression": "models.regression",
    "HypothesisPosterior": "models.posterior",
    "PolynomialPosterior": "models.polynomial",
    "hypotheses": "models.hypotheses",
    "load_model": "models.stored",
    "tokenize": "features.bag",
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
