"""Lowers a graph of models to a program: flat tables and tape instructions."""
