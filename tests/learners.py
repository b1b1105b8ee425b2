"""Driving a shard of learners without Beam."""

import bayes_stream as bs
from bayes_stream.formats.reading.records import Chunk
from bayes_stream.learner.intake.layout import Layout
from bayes_stream.learner.intake.parsing import Parser
from bayes_stream.learner.output import Output
from bayes_stream.learner.policy import FOREVER, Policy
from bayes_stream.learner.shards.cache import CACHE, DEFAULT_CACHE_BYTES
from bayes_stream.learner.shards.recipe import Recipe
from bayes_stream.learner.shards.shard import Shard


class Driver:
    def __init__(self, model=None, layout=None, cache_bytes=DEFAULT_CACHE_BYTES, **policy):
        self.recipe = Recipe(model or bs.MultinomialNB(), Policy(**policy), cache_bytes)
        self.parser = Parser(layout or Layout(), self.recipe.model)
        self.shard, self.out, self.log = Shard(), Output(top=0), []

    def feed(self, *records):
        self.parser.add(Chunk.of(records))
        self.log += self.shard.apply(self.parser.take(), self.recipe, self.out)
        return self

    def finish(self):
        self.log += self.shard.release(FOREVER, self.recipe, self.out)
        return self

    def restart(self):
        CACHE.clear()
        self.shard = Shard(self.log)
        return self

    def learner(self, key=""):
        return self.shard.learner(key, self.recipe)

    @property
    def predictions(self):
        return [row for block in self.out.predictions for row in block.rows()]

    @property
    def codes(self):
        return [row["code"] for row in self.out.rejected]

    @property
    def reports(self):
        return [row for block in self.out.reports for row in block.rows()]

    @property
    def report(self):
        return self.reports[-1]

    @property
    def drift(self):
        return [event for report in self.reports for event in report["drift"]]
