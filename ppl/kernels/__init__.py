"""Numba functions over a program, compiled once and cached on disk."""
