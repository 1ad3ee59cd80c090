"""Counting and summing into bins: dense, sparse, in chunks and on Dask arrays."""

from cannops.ops.bincount.dense import bincount

__all__ = ["bincount"]  # pickles of release 0.1.0 look for the function here
