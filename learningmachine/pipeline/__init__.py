"""The path from a table to arrays and back. Nothing here imports torch."""
