"""Heads, which end a network. Each holds the output projection and the loss of one target."""
