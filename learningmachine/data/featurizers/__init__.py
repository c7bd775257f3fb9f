"""Featurizers turn an input into the arrays that a layer reads."""
