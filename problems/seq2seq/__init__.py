"""A sequence of tokens for each row."""
