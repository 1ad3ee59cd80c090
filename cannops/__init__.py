"""Fast CPU kernels, tiling blobs and launches for Ascend NPU operators."""

__version__ = "0.1.0"
