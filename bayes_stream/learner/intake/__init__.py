"""From records as they come to the steps that a model takes: parse, order, join."""
