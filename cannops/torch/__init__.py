"""The operators of cannops as PyTorch operators, and `patch`, which puts our kernels behind PyTorch's own.

Each function takes the arguments of its namesake in `cannops`, calls `torch.ops.cannops.NAME`, and returns a tensor.
So autograd, vmap, torch.compile and torch.export can follow it.
"""

from cannops._base import extras as _extras
from cannops._base import public as _public

_extras.import_extra("torch", None, "cannops.torch")

from cannops.torch._bincount import bincount  # noqa: E402
from cannops.torch._elementwise import gcd, lcm, sigmoid  # noqa: E402
from cannops.torch._formats import from_nz, to_nz  # noqa: E402
from cannops.torch._patch import patch, unpatch  # noqa: E402
from cannops.torch._sparse_bincount import sparse_bincount  # noqa: E402

__all__ = ["bincount", "from_nz", "gcd", "lcm", "patch", "sigmoid", "sparse_bincount", "to_nz", "unpatch"]

_public.publish(__name__)
