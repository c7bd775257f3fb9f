"""Each block as layers of ours. A block's keyword-only parameters are the keys of its `conf`."""
