"""The parts of `exact` and of the Gibbs sampler, which work on a factor graph."""
