"""Marvell layers with TVM 0.19's results, as one .npz file."""

import collections

import numpy as np

Layer = collections.namedtuple("Layer", "symbol description constants inputs outputs")


def save(path, networks):
    arrays = {}
    for network, layers in networks.items():
        for layer in layers:
            parts = {"description": np.bytes_(layer.description), **layer.constants}
            parts |= {f"in_{i}": x for i, x in enumerate(layer.inputs)}
            parts |= {f"out_{i}": x for i, x in enumerate(layer.outputs)}
            arrays |= {f"{network}/{layer.symbol}/{name}": array for name, array in parts.items()}
    np.savez_compressed(path, **arrays)


def load(path):
    """The layers of each network."""
    grouped, networks = collections.defaultdict(dict), collections.defaultdict(list)
    with np.load(path) as file:
        for key, array in file.items():
            network, symbol, name = key.split("/")
            grouped[network, symbol][name] = array
    for (network, symbol), parts in grouped.items():
        inputs, outputs = ([x for name, x in parts.items() if name.startswith(side)] for side in ("in_", "out_"))
        constants = {name: x for name, x in parts.items() if "_const_" in name}
        networks[network].append(Layer(symbol, parts["description"].item(), constants, inputs, outputs))
    return dict(networks)
