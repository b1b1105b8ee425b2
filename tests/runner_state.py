"""The transform's two steps, over state that a test holds as a runner would."""

from apache_beam.transforms.window import GlobalWindows

from bayes_stream.beam.durability import Durability
from bayes_stream.beam.learning import Learn
from bayes_stream.beam.packing import Pack
from bayes_stream.formats.predictions import Predictions
from bayes_stream.learner.intake.layout import Layout
from bayes_stream.learner.output import Output
from bayes_stream.learner.policy import Policy
from bayes_stream.learner.shards.cache import CACHE, COPYING
from bayes_stream.learner.shards.recipe import Recipe

_TIMELESS = GlobalWindows.windowed_value(None)


class Cell:
    """A value, a bag or a timer, which counts the bytes that it is given."""

    def __init__(self, value=None):
        self.value, self.written = value, 0

    def read(self):
        return self.value

    def write(self, data):
        self.value, self.written = data, self.written + len(data)

    def add(self, data):
        self.value.append(data)
        self.written += len(data)

    def clear(self):
        self.value = []

    def set(self, time):
        self.value = time


class RunnerState:
    """Its attributes are the first shard's."""

    def __init__(self, model, policy=None, shards=1, **fields):
        self._cells = [(Cell(), Cell([]), Cell([]), Cell()) for _ in range(shards)]
        self.stamp, self.log, self.spare, self.timer = self._cells[0]
        self._layout = Layout(**fields)
        self.deploy(model, policy)

    def deploy(self, model, policy=None):
        recipe = Recipe(model, policy or Policy())
        self._pack, self._learn = (
            Pack(self._layout, recipe, len(self._cells)),
            Learn(recipe, len(self._cells), Output(), Durability()),
        )
        return self

    @property
    def written(self):
        return self.stamp.written + self.log.written + self.spare.written

    def restart(self):
        CACHE.clear()
        COPYING.clear()
        return self

    def learn(self, block, shard=0):
        self._learn.start_bundle()
        outputs = self._learn.process((shard, block), *self._cells[shard])
        return [row for out in outputs if type(out) is Predictions for row in out.rows()]

    def feed(self, records):
        self._pack.start_bundle()
        blocks = [b for record in records for b in self._pack.process(record, _TIMELESS) or ()]
        blocks += self._pack.finish_bundle()
        return [row for block in blocks for row in self.learn(*block.value[::-1])]
