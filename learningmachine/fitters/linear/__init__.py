"""The fitter that solves for the weights of a linear model."""
