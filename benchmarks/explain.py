"""`python -m benchmarks.explain MODEL...`: how long `explain` takes to draw each model, and to print it."""

import pathlib
import sys
import timeit

import hybrid
from benchmarks import catalog

for path in catalog.model_files(map(pathlib.Path, sys.argv[1:])):
    model = hybrid.compile(path, shapes=catalog.shapes_of(path))
    start = timeit.default_timer()
    report = hybrid.explain(model)
    report.to_html()
    drawn_s = timeit.default_timer() - start
    printed_s = timeit.timeit(report.__repr__, number=1)
    print(f"{path.name}: {len(report.rows)} nodes, drawn in {drawn_s:.2f} s, printed in {printed_s:.2f} s (measured)")
