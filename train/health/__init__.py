"""Whether a machine computes rightly, and is fit to train."""
