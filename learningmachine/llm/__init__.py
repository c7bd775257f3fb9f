"""Asking a large language model (LLM) for labels."""
