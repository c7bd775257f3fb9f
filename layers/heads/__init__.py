"""Heads: each owns the projection and the loss of one target."""
