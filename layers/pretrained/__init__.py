"""Hugging Face models as layers."""
