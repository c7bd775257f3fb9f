"""Metrics, each from statistics that add up over batches and processes."""
