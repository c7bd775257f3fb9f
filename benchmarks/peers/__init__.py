"""Whole commands of ours, beside those of the tools that a user would pick instead."""
