"""Pretrained encoders that do not learn: their back ends, and the cache of their outputs."""
