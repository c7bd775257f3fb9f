"""A run's rows: read, split and encoded into a cache."""
