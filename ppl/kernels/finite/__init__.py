"""Kernels over a factor graph: elimination, exact draws, Gibbs sweeps and searches."""
