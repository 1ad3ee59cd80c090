"""The kernels' entry points. `select` puts them here, and kernels.pyi declares them."""
