"""Flat arrays, and the examples that they hold."""
