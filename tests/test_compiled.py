import subprocess
import sys

PROGRAM = """
import numpy as np
from bayes_stream.arrays import copy_runs

for kind in np.float64, np.uint16:
    start, length, place = np.array([[1], [2], [0]])
    copy_runs(np.arange(3, dtype=kind), start, length, target := np.zeros(2, kind), place)
    assert target.tolist() == [1, 2]
"""


def test_machine_code_filed_under_another_signature_is_not_run(tmp_path, monkeypatch):
    """As can happen when two processes compile at once."""
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    subprocess.run([sys.executable, "-c", PROGRAM], check=True)
    first, second = tmp_path.rglob("*.nbc")
    first.write_bytes(second.read_bytes())
    subprocess.run([sys.executable, "-c", PROGRAM], check=True)


def test_kernels_serve_a_user_who_can_write_nowhere(tmp_path, monkeypatch):
    """Root can write anywhere, so the program is made to refuse itself."""
    refusing = """
import logging, os, sys
logging.basicConfig(level="INFO")

def refuse(event, arguments):
    if event == "os.mkdir" or (event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)):
        raise PermissionError("read-only")

sys.addaudithook(refuse)
"""
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    command, said = [sys.executable, "-B", "-c", refusing + PROGRAM], []
    for _ in range(2):
        said.append(subprocess.run(command, check=True, capture_output=True, text=True).stderr)
        subprocess.run([sys.executable, "-c", PROGRAM], check=True)
    assert "Compiling" not in said[1]
