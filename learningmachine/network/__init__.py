"""The torch network of a plan: building it, running it and storing its weights."""
