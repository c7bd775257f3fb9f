"""Torch modules. They know nothing of files, configs or training."""
