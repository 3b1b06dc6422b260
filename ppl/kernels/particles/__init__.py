"""The loops of a particle filter that NumPy makes slowly."""
