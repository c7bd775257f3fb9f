"""Look at data before training: `init` and `check`."""
