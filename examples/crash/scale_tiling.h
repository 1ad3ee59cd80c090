// The tiling of an invented operator that multiplies a tensor by a number. Each core takes `blockLength`
// elements, in tiles. The last core takes `lastBlockLength`.
#pragma once
#include "register/tilingdata_base.h"

namespace optiling {
constexpr int MAX_RANK = 4;

BEGIN_TILING_DATA_DEF(Split)
TILING_DATA_FIELD_DEF(uint32_t, blockLength);
TILING_DATA_FIELD_DEF(uint32_t, lastBlockLength);
TILING_DATA_FIELD_DEF(uint16_t, tileLength);
END_TILING_DATA_DEF;
REGISTER_TILING_DATA_CLASS(SplitOp, Split)

BEGIN_TILING_DATA_DEF(ScaleTilingData)
TILING_DATA_FIELD_DEF(uint32_t, totalLength);
TILING_DATA_FIELD_DEF_STRUCT(Split, split);
TILING_DATA_FIELD_DEF_ARR(int64_t, MAX_RANK, shape);
TILING_DATA_FIELD_DEF(float, factor);
END_TILING_DATA_DEF;
REGISTER_TILING_DATA_CLASS(Scale, ScaleTilingData)
}  // namespace optiling
