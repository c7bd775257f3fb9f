"""The command `label`: a page to label on, with a model that learns meanwhile."""
