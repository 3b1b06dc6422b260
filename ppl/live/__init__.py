"""A headless controller that samples while its evidence is edited."""
