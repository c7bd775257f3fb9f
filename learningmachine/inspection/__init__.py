"""Inspect data before training, for the commands `init`, `check` and `audit`."""
