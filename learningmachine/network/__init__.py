"""The graph of layers: how it is wired, and how it runs."""
