"""`help(Class)` explains every parameter of every public class."""

import inspect
import re

import pytest

import bayes_stream
from bayes_stream import beam, hypotheses


def public_classes():
    found = [getattr(module, name) for module in (bayes_stream, beam) for name in module.__all__]
    found += [
        value
        for name, value in vars(hypotheses).items()
        if not name.startswith("_")
        and getattr(value, "__module__", "").startswith(hypotheses.__package__)
    ]
    return list(filter(inspect.isclass, found))


def parameters_of(cls):
    if inspect.isfunction(cls.__init__):  # a `__new__` may hide them behind *args
        return list(inspect.signature(cls.__init__).parameters)[1:]
    return list(inspect.signature(cls).parameters)


def explained_in(docstring):
    """The names that head the entries under `Args:`. One entry may have several."""
    section = inspect.cleandoc(docstring).partition("\nArgs:\n")[2].partition("\n\n")[0]
    heads = re.findall(r"^ {4}([\w*]+(?:, [\w*]+)*):", section, re.MULTILINE)
    return re.findall(r"\w+", " ".join(heads))


@pytest.mark.parametrize("cls", public_classes(), ids=lambda cls: cls.__name__)
def test_docstring_explains_every_parameter(cls):
    assert cls.__doc__, "it has no docstring of its own"
    assert sorted(explained_in(cls.__doc__)) == sorted(parameters_of(cls))
