"""Commands that train many models: `tune`, `auto` and `--folds`."""
