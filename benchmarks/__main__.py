import argparse
import inspect
import logging
import tempfile
from pathlib import Path

from benchmarks import desk, endurance, flink, meaning, orders, quality, sequential, speed, tenants
from benchmarks.data import Data

BENCHMARKS = {
    name: function
    for module in (quality, meaning, orders, sequential, speed, endurance, tenants, desk, flink)
    for name, function in vars(module).items()
    if inspect.isgeneratorfunction(function)
    and function.__module__ == module.__name__
    and name[0] != "_"
}

parser = argparse.ArgumentParser(prog="python -m benchmarks")
parser.add_argument("data", type=Path, help="a folder of data sets")
parser.add_argument("names", nargs="*", help=f"any of: {', '.join(BENCHMARKS)}")
asked = parser.parse_args()
logging.getLogger().setLevel(logging.ERROR)
for name in asked.names or [name for name in BENCHMARKS if name != "cluster"]:
    print(f"\n{name}: {inspect.getdoc(BENCHMARKS[name])}", flush=True)
    with tempfile.TemporaryDirectory() as scratch:
        for row in BENCHMARKS[name](Data(asked.data), Path(scratch)):
            print("|", " | ".join(row), "|", flush=True)
