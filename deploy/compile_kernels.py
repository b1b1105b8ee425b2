"""Run each kind of model once, so that an image's workers start without compiling."""

import bayes_stream as bs
from bayes_stream.features.listing import words_in
from bayes_stream.formats import avro, schemas
from bayes_stream.formats.checkpoints.appending import blocks_of
from bayes_stream.formats.predictions import Predictions
from bayes_stream.formats.reading.records import Chunk
from bayes_stream.formats.reports import Reports
from bayes_stream.formats.skimming import skim
from bayes_stream.learner.intake.layout import Layout
from bayes_stream.learner.intake.parsing import Parser
from bayes_stream.learner.output import Output
from bayes_stream.learner.policy import Policy
from bayes_stream.learner.shards.cache import CACHE
from bayes_stream.learner.shards.recipe import Recipe
from bayes_stream.learner.shards.shard import Shard

TEXTS = [{"id": n, "text": f"wörd {n} of many", "label": n % 3} for n in range(400)]
POINTS = [{"x": n, "label": n % 7} for n in range(400)]
EMBEDDED = [text | {"vector": [float(text["id"] % n) for n in range(2, 66)]} for text in TEXTS]
TAGGED = [text | {"label": [str(text["label"]), "all"]} for text in TEXTS]
TRIALS = [{"variant": "ab"[n % 2], "label": n % 5 == 0} for n in range(400)]

for model, records in (
    (bs.AutoNB(max_words=50), TEXTS),
    (bs.BernoulliNB(max_words=50), TEXTS),
    (bs.MultinomialNB(pseudo_counts={"0": {"of": 1}}), TEXTS),
    (bs.AutoNB(), EMBEDDED),
    (bs.MultiLabelNB(), TAGGED),
    (bs.BayesianRegression(), POINTS),
    (bs.ChangePoint(), POINTS),
    (bs.ABTest(), TRIALS),
    (bs.HypothesisPosterior({"curve": bs.PolynomialPosterior()}), POINTS),
):
    shard, parser, recipe = Shard(), Parser(Layout(), model), Recipe(model, Policy())
    for half in records[:300], records[300:]:
        parser.add(Chunk.of(half))
        blocks_of(shard.apply(parser.take(), recipe, out := Output()))
        assert not out.rejected, out.rejected[0]
        reports = Reports.joined(out.reports).to_avro()
        Predictions.joined(out.predictions).to_avro()
        CACHE.clear()
words_in(["the drift watch uses this"])
list(skim(b"".join([avro.Container(schemas.REPORT, "deflate").header, *reports]), 0, "reports"))
