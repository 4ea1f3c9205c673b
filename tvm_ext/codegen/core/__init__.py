"""The native core: what runs between kernels, whatever the model.

These modules are written in the small subset of Python that `language` describes. Their functions are never called
from Python: `translator` turns them into machine code. Importing them is cheap, and gives the records that Python
fills in for them.
"""
