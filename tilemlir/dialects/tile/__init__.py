"""The `tile` dialect: what users write. docs/language.md has the rules that its ops share."""

# ruff: noqa: F401
from xdsl.ir import Dialect

from tilemlir.dialects.tile import clusters, effects, foreign, fp4, host, marks, sync, threads
from tilemlir.dialects.tile.compute import GemmOp, ReduceOp
from tilemlir.dialects.tile.elements import bytes_of
from tilemlir.dialects.tile.folds import MultiReduceOp, ScanOp
from tilemlir.dialects.tile.layout import LayoutAttr
from tilemlir.dialects.tile.memory import AllocOp, CopyOp, FillOp, LoadOp, SliceOp, StoreOp, root_tile
from tilemlir.dialects.tile.operands import buf_type, element_type_of, shape_of
from tilemlir.dialects.tile.plain import ops_in
from tilemlir.dialects.tile.regions import LaunchOp, ParallelOp, YieldOp
from tilemlir.dialects.tile.scalars import MathOp
from tilemlir.dialects.tile.scaled_gemm import ScaledGemmOp
from tilemlir.dialects.tile.sort import SortOp
from tilemlir.dialects.tile.sync import ChannelType, RingType
from tilemlir.dialects.tile.traits import STAGES_HINT, constant_int
from tilemlir.dialects.tile.types import PORTABLE_SCOPES, SCOPES, BufType

Tile = Dialect(
    "tile",
    [
        LaunchOp, AllocOp, SliceOp, CopyOp, FillOp, GemmOp, ScaledGemmOp, ReduceOp, MultiReduceOp, ScanOp,
        ParallelOp, LoadOp, StoreOp, MathOp, SortOp,
        *ops_in(fp4, threads, effects, foreign, clusters, sync, host),
    ],
    [BufType, LayoutAttr, RingType, ChannelType],
)  # fmt: skip

# The one op of upstream's gpu dialect that we use.
GpuTerminator = Dialect("gpu", [YieldOp])
