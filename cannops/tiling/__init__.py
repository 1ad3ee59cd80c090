"""Tiling structs and launch plans whose bytes equal the vendor's."""

from cannops._base import public as _public
from cannops._base.errors import TilingError
from cannops.tiling.bincount import plan_sparse_bincount
from cannops.tiling.elewise import plan_elewise
from cannops.tiling.gcd import plan_gcd
from cannops.tiling.plan import LaunchPlan
from cannops.tiling.sigmoid import sigmoid_tmp_size
from cannops.tiling.soc import Soc
from cannops.tiling.structs import define_struct, struct_dtype
from cannops.tiling.vendor_structs import EleWiseParam, GcdTilingData, SparseBincountTilingData

__all__ = [
    "EleWiseParam",
    "GcdTilingData",
    "LaunchPlan",
    "Soc",
    "SparseBincountTilingData",
    "TilingError",
    "define_struct",
    "plan_elewise",
    "plan_gcd",
    "plan_sparse_bincount",
    "sigmoid_tmp_size",
    "struct_dtype",
]

_public.publish(__name__)
