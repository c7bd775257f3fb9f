"""The torch modules that networks are built of. They know nothing of files or training."""
