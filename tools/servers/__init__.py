"""Checks a model with a `url` against real servers."""
