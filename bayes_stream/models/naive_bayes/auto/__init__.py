"""Naive Bayes that tunes itself."""
