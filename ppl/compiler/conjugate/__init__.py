"""Finds models made of choices whose chances have Dirichlet or Beta priors."""
