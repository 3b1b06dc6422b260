"""What the samplers on a tape share: a start, a metric, and the course of a warm-up."""
