"""Collapsed Gibbs sampling of choices whose chances have Dirichlet priors."""
