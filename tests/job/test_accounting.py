"""Whatever becomes of the files, each row is taken once, and the summary adds up."""

import gzip
import json
import os
import random
import shutil
from collections import Counter
from itertools import count

import pytest

from bayes_stream.job.sources import Options
from bayes_stream.job.sources.files import Files
from tests import jobs, streams
from tests.jobs import MULTINOMIAL

TEXTS = streams.documents(2000, vocabulary=100_000, length=20)[0]


class Logs:
    """A folder that an application writes to and that people tidy. Rows are numbered."""

    def __init__(self, folder, seed, suffix):
        self.folder, self.log, self.random = folder, folder / f"app{suffix}", random.Random(seed)
        self.good, self.bad, self._names, self._clock = [], 0, count(), count(10**18, 10**9)
        folder.mkdir()
        self.grow()

    def grow(self):
        is_csv = self.log.suffix == ".csv"
        lines = ["n,text,label"] * (is_csv and not self.log.exists())
        for _ in range(self.random.randint(3, 9)):
            self.good.append(n := len(self.good))
            row = {"n": n, "text": f"{TEXTS[n]} {self.random.getrandbits(99)}", "label": n % 3}
            lines.append(",".join(map(str, row.values())) if is_csv else json.dumps(row))
        if self.random.random() < 0.2:
            lines.append("broken")
            self.bad += 1
        jobs.append(self.log, "".join(f"{line}\n" for line in lines))
        os.utime(self.log, ns=(next(self._clock),) * 2)

    def rotate(self):
        numbered = self.folder.glob(f"{self.log.name}.[0-9]*")
        for number, path in sorted(
            ((int(p.name.split(".")[2]), p) for p in numbered), reverse=True
        ):
            path.rename(self.folder / path.name.replace(f".{number}", f".{number + 1}"))
        if self.random.random() < 0.5:
            self.log.rename(f"{self.log}.1")
        else:
            shutil.copy2(self.log, f"{self.log}.1")
            self.log.write_text("n,text,label\n" * (self.log.suffix == ".csv"))
        self.grow()

    def _some(self, but_the_log=True):
        paths = sorted(p for p in self.folder.iterdir() if p != self.log or not but_the_log)
        return self.random.sample(paths, min(len(paths), 1))

    def _new_name(self, like):
        return (
            self.folder / f"old{next(self._names)}{self.log.suffix}{'.gz' * (like.suffix == '.gz')}"
        )

    def rename(self):
        for path in self._some():
            path.rename(self._new_name(path))

    def copy(self):
        for path in self._some(but_the_log=False):
            shutil.copy(path, self._new_name(path))

    def compress(self):
        for path in (path for path in self._some() if path.suffix != ".gz"):
            (packed := path.with_name(f"{path.name}.gz")).write_bytes(
                gzip.compress(path.read_bytes())
            )
            shutil.copystat(path, packed)
            path.unlink()

    def churn(self, *changes):
        for change in self.random.choices([self.grow, self.rotate, self.compress, *changes], k=3):
            change()


@pytest.mark.parametrize("suffix", [".jsonl", ".csv"])
@pytest.mark.parametrize("seed", range(4))
def test_a_job_that_is_run_again_and_again(seed, suffix, tmp_path):
    logs, out, rows = Logs(tmp_path / "in", seed, suffix), tmp_path / "out", Counter()
    for _ in range(6):
        logs.churn(logs.rename, logs.copy)
        done = jobs.run(out, logs.folder, model=MULTINOMIAL, fields={"keep": ["n"]}, slice=25)
        assert sum(done.rows.values()) == done.read
        assert set(done.files) == set(map(str, logs.folder.iterdir()))
        rows.update(done.rows)
    assert sorted(int(row["n"]) for row in jobs.predictions(out)) == logs.good
    assert +rows == +Counter(predicted=len(logs.good), rejected=logs.bad)
    assert len(jobs.rows(out / "rejected")) == logs.bad


@pytest.mark.parametrize("whole_folder", [True, False])
@pytest.mark.parametrize("suffix", [".jsonl", ".csv"])
@pytest.mark.parametrize("seed", range(25))
def test_a_source_that_follows_and_is_restarted(seed, suffix, whole_folder, tmp_path):
    logs, found, files = Logs(tmp_path / "in", seed, suffix), [], None
    for _ in range(8):
        if not files or logs.random.random() < 0.5:
            stored = json.loads(json.dumps(files.positions)) if files else {}
            options = Options(follow=True, positions=stored)
            files = Files([str(logs.folder if whole_folder else logs.log)], options)
        while chunks := files.read(logs.random.randint(1, 20)):
            found += (int(row["n"]) for row in chunks[0].records if type(row) is dict)
        assert (sorted(found) if whole_folder else found) == logs.good
        logs.churn(*[logs.rename, logs.copy] * whole_folder)


@pytest.mark.parametrize("seed", range(3))
def test_the_rows_add_up_with_repeats_and_labels_early_and_late(seed, tmp_path):
    chance, events = random.Random(seed), []
    for n in range(300):
        id, parts = (
            chance.randrange(60),
            chance.choice([["text"], ["label"], ["text", "label"], []]),
        )
        whole = {"text": TEXTS[id + (n > 200)], "label": chance.choice("ab")}
        events.append({"id": id} | {name: whole[name] for name in parts})
    for part in range(3):
        source = jobs.write(tmp_path / f"{part}.jsonl", events[100 * part : 100 * (part + 1)])
        done = jobs.run(tmp_path / "out", source, stream={"max_remembered": 9, "max_pending": 15})
        assert sum(done.rows.values()) == 100
        assert min(done.rows.values()) >= 0
