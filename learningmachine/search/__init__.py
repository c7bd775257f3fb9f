"""Commands that train a config many times: `tune` and `--folds`."""
