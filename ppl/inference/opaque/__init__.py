"""Sampling a compiled model in which some functions run only in Python."""
