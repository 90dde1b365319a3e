"""Turns a launch that mixes tile ops with code for each thread, as TileLang writes it, into the tile language.

    tile.copy %A[%k] to %a                    tile.copy %A[%k] to %a
    %v = tile.load %a[%thread]                tile.threads (%t) in (128) {
    tile.store %v, %b[%thread]          ->      %v = tile.load %a[%t]
    tile.sync_threads()                         tile.store %v, %b[%t] }
    tile.copy %b to %B[%k]                    tile.copy %b to %B[%k]

`uniformity` finds what differs between threads, `opening` the loops and branches that the whole block must run, and
`grouping` makes the regions. A barrier that all threads reach only ends a region: statements run one after another, so
tile-insert-sync puts it back if it is needed.
"""
