"""The fitter that trains a network by gradient steps."""
