"""A layer from Marvell's code generator, rebuilt from its description and the archive's float weights."""

from collections.abc import Mapping

import numpy as np

from hybrid.graph import Graph, validation
from hybrid.importers.marvell.constants import bind_constants
from hybrid.importers.marvell.description import read_description
from hybrid.importers.marvell.operators import build_graph
from tvm_ext.errors import Error

__all__ = ["import_layer"]


def import_layer(symbol: str, nodes_json: str | bytes, constants: Mapping[str, np.ndarray]) -> Graph:
    """The float32 graph of the layer `symbol`, with inputs and outputs in the executor's order.

    `constants` holds the archive's parameters by name; those of other layers are ignored.
    """
    try:
        description = read_description(nodes_json)
        with np.errstate(all="ignore"):
            graph = build_graph(symbol, description, bind_constants(symbol, description, constants))
        validation.check(graph)
    except Error as error:
        raise Error(f"The Marvell layer {symbol} cannot run from its description: {error}") from error
    return graph
