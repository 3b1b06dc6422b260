"""Kernels that move a chain over a tape: Hamiltonian, random-walk, slice and integer moves."""
