"""Text as tokens, and tokens as ids."""
