"""A model and a hypothesis such as a user might write."""

import numpy as np

import bayes_stream as bs


class Commonest(bs.Classifier):
    def __init__(self, head_start=0):
        self.head_start, self.counts = head_start, {}

    def learn_one(self, x, y):
        self.counts[y] = self.counts.get(y, self.head_start) + 1

    def predict_proba_one(self, x):
        return {y: count / sum(self.counts.values()) for y, count in self.counts.items()}

    def get_state(self):
        return self.counts

    def set_state(self, state):
        self.counts = dict(state)


class Even(bs.hypotheses.Hypothesis):
    classes = "c0", "c1", "c2", "c3"

    def forecast(self, xs, ys, weights):
        return np.full((len(xs), 4), 0.25)
