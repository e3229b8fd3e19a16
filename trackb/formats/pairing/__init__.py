"""Pair an estimator's files with ground truth: a track for each true object, and an account of every other row."""
