"""`python -m benchmarks.partitioning`: the time to import, simplify and partition 500 and 5,000 nodes."""

import functools
import timeit

from hybrid.compiler import compile_network
from tests.support.nets import residual_chain

for rules in ("marvell", "extended"):
    for nodes in (500, 5000):
        work = functools.partial(compile_network, residual_chain(nodes), rules=rules)
        seconds = min(timeit.repeat(work, number=1, repeat=3))
        print(f"{rules}, {nodes} nodes: {seconds:.2f} s, {1e6 * seconds / nodes:.0f} µs for each node (measured)")
