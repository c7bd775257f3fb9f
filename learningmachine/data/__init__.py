"""Tables, tokens and flat arrays. Nothing here imports torch."""
