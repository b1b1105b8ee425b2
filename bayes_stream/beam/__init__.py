"""Beam transforms."""

from bayes_stream.beam.embedding import Embed
from bayes_stream.beam.parallel import ModelHandler, TrainFn
from bayes_stream.beam.sinks import WritePredictions, WriteRejected, WriteReports
from bayes_stream.beam.transform import PredictAndLearn, Result
from bayes_stream.learner.events import DropKey, ForgetRecord, RenameClass, RetireClass
from bayes_stream.learner.policy import Policy

__all__ = [
    "DropKey",
    "Embed",
    "ForgetRecord",
    "ModelHandler",
    "Policy",
    "PredictAndLearn",
    "RenameClass",
    "Result",
    "RetireClass",
    "TrainFn",
    "WritePredictions",
    "WriteRejected",
    "WriteReports",
]
