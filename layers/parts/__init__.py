"""Pieces that layers are made of. A config cannot name them."""
