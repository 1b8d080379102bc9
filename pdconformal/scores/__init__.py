"""Scores: how far a response lies from what a fit expects."""
