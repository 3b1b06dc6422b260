"""The inference algorithms, and the blocks that they are composed of."""
