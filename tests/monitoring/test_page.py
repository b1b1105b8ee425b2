from html.parser import HTMLParser

import pytest

from bayes_stream.monitoring.page import render
from tests import jobs, streams


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)

    def handle_data(self, data):
        self.texts.append(data.strip())


def page_of(tmp_path, events, **settings):
    jobs.run(tmp_path / "out", jobs.write(tmp_path / "in.jsonl", events), **settings)
    return Page(render(str(tmp_path / "out")))


def test_labels_stay_text(tmp_path):
    names = {
        "c0": "<script>alert(1)</script>",
        "c1": r"$\frac$",
        "c2": "_請求",
        "c3": "{{ 7 * 7 }}",
    }
    page = page_of(
        tmp_path, [e | {"label": names[e["label"]], "key": "<img>"} for e in streams.events(300)]
    )
    assert not {"script", "img", "link"} & set(page.tags)
    assert page.tags.count("svg") == 4
    assert [page.texts.count(name) for name in names.values()] == [4] * 4


@pytest.mark.parametrize("count", [1, 200])
def test_a_curve_with_its_band_and_posterior(count, tmp_path):
    points = [{"x": x, "label": y} for x, y in zip(*streams.points(count))]
    texts = page_of(tmp_path, points, model={"kind": "polynomial"}).texts
    assert "Hypotheses" in texts
    assert ("95% band" in texts) == (count > 1)
