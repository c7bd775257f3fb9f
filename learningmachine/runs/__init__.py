"""A training run: its folder, its checkpoints, and its final scores and report."""
