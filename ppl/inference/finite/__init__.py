"""What `exact` and the Gibbs sampler share: work on a factor graph, with no models in sight."""
