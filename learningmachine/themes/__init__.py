"""Find the themes of texts that have no labels."""
