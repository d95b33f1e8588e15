"""Fitting a model to a corpus, from scratch and online."""
