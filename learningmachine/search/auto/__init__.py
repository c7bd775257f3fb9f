"""`auto`: the best model that a time allows."""
