"""Weighted forward sampling of many particles at once, and the blocks built on it."""
