"""The ways to fit a model to a data set, in memory. Nothing here writes a run folder."""
