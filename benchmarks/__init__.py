"""Measurements beside the peers, in one run. docs/benchmarks.md says how to run and read them."""
