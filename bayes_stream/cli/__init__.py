"""The command line: argument parsing and printing only.

Commands import what they need when they run, so that `--help` loads neither Beam nor Numba.
"""

from bayes_stream.cli.process import main

__all__ = ["main"]
