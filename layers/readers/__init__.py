"""Layers that read an input, and turn it into vectors."""
