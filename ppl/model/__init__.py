"""What a model is: composition, distributions, evidence and universes."""
