"""Naive Bayes. A model is a `classifier` around its `evidence`, which holds a `table` of counts.

The `exact` variants and `auto` each have their own kind of evidence, and a kernel that scores it.
"""
