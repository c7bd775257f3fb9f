"""Public data sets: where they are, and how they become clean tables."""
