"""Generated Python kernels, compared with CPython's run of the same text. docs/testing.md says how to run them.

The kernels mix every scalar type with its extremes, every operator, rebinding, branches and loops of both kinds,
helpers, containers and small tiles. About two programs in a hundred are dropped because two right answers exist, mostly
where an fma would differ. The generator has these gaps:

- CPython cannot see that a value was chosen at run time, so such a value is converted before its type could matter.
- `v = x` on a `T.alloc_var` gets only values of `v`'s type. `v += x` gets any.
- The signs of zeros and NaNs are not compared, and no function such as `exp` or `sin` is called.
- A kernel has one launch of up to three blocks and small tiles, with no reducers or clusters.
"""
