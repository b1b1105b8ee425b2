from hypothesis import given
from hypothesis import strategies as st

from bayes_stream.learner.events import Event
from bayes_stream.learner.intake.memory import Held, Memory
from bayes_stream.learner.policy import FOREVER


class Pager(dict):
    read_page = dict.__getitem__

    def write_page(self, data):
        self[len(self) + 1] = data
        return len(self)


ACTIONS = st.sampled_from(["put"] * 5 + ["take", "look", "oldest", "freeze", "restart"])


@given(st.lists(st.tuples(ACTIONS, st.integers(0, 30).map(str)), min_size=100, max_size=300))
def test_records_on_pages_are_found_and_ordered_as_in_a_dict(actions):
    memory, plain, pager = Memory(99, FOREVER, FOREVER), {}, Pager()
    for step, (action, id) in enumerate(actions):
        memory.thaw([id])
        if action in ("put", "take") and id in plain:
            assert memory.take(id).since == plain.pop(id)
        if action == "put":
            memory.put(id, Held(Event("text", id=id), 9000, plain.setdefault(id, step)))
        elif action == "look":
            assert (id in memory) == (id in plain)
        elif action == "oldest" and plain:
            assert memory.take_oldest().since == plain.pop(next(iter(plain)))
        elif action in ("freeze", "restart"):
            memory.freeze(pager)
            assert memory.warm_bytes == 0
        if action == "restart":
            stored, memory = memory.export(), Memory(99, FOREVER, FOREVER)
            memory.restore([], stored)
            memory.pager = pager
        assert (memory.count, memory.size) == (len(plain), 9000 * len(plain))
    assert [(held.event.id, held.since) for held in memory.all()] == list(plain.items())
