"""A posterior over hypotheses, one observation at a time."""
