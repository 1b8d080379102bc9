"""The computations that several methods share."""
