"""A job on Flink, Dataflow or another Beam runner."""
