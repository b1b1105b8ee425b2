"""What users do today: a river model, pickled into Beam's state. As a script, it runs on Flink."""

import sys

import apache_beam as beam
from apache_beam.transforms.userstate import ReadModifyWriteStateSpec
from river import feature_extraction, naive_bayes

SCHEMA = {
    "type": "record",
    "name": "Prediction",
    "fields": [{"name": "probabilities", "type": {"type": "map", "values": "double"}}],
}


def river_model(variant="MultinomialNB"):
    return feature_extraction.BagOfWords() | getattr(naive_bayes, variant)()


class PickledRiver(beam.DoFn):
    STATE = ReadModifyWriteStateSpec("model", beam.coders.PickleCoder())

    def process(self, element, state=beam.DoFn.StateParam(STATE)):  # noqa: B008
        event = element[1]
        model, waiting = state.read() or (river_model(), {})
        if "text" in event:
            yield {"probabilities": model.predict_proba_one(event["text"])}
            waiting[event["id"]] = event["text"]
        if "label" in event:
            model.learn_one(waiting.pop(event["id"]), event["label"])
        state.write((model, waiting))


def predictions(events):
    keyed = events | beam.Map(lambda e: (e.get("key", ""), e)).with_output_types(tuple[str, dict])
    return keyed | beam.ParDo(PickledRiver())


if __name__ == "__main__":
    from bayes_stream.job.sources.base import Options
    from bayes_stream.job.sources.kafka import Kafka
    from bayes_stream.job.submit import runner_options
    from benchmarks import pickled

    def tally(_, path=sys.argv[2]):
        with open(path, "a") as file:
            file.write(".")

    # Flink's own bundling of a second suits it better than ours: it pickles once for each bundle.
    options = runner_options(
        [*sys.argv[3:], "--max_bundle_time_mills=1000", "--max_bundle_size=1000"], True
    )
    with beam.Pipeline(options=options) as pipeline:
        (chunks,) = Kafka.expand(pipeline, [sys.argv[1]], Options())
        records = chunks | beam.FlatMap(lambda chunk: chunk.records)
        _ = pickled.predictions(records) | beam.Map(tally)
