"""Native code at run time. Nothing here imports TVM unless the cache misses."""
