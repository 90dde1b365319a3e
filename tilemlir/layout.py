"""TileLang's layouts, for `T.annotate_layout`. They are hints: the compiler infers every layout from a tile's uses."""

from tilemlir.language.hints import hint
from tilemlir.language.layouts import Fragment as Fragment

Layout = make_swizzled_layout = make_linear_layout = make_mma_swizzle_layout = hint
make_wgmma_swizzled_layout = make_tcgen05mma_swizzled_layout = hint
make_full_bank_swizzled_layout = make_half_bank_swizzled_layout = make_quarter_bank_swizzled_layout = hint
