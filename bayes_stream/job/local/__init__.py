"""A job on one machine, which commits one slice of input after another."""
