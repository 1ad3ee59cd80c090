"""The blocked orders in which an NPU stores matrices, and conversion to and from them."""
