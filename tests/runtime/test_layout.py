"""Layouts are judged by playing a run on bytes that are labelled with the tensor that they hold."""

import itertools
import random

import numpy as np
import pytest

from hybrid.accelerator.device import Buffer
from hybrid.graph import Graph, Tensor
from hybrid.graph.network import Layer, Network
from hybrid.runtime.layout import plan_layout


def random_network(generator):
    def tensor():
        return Tensor("t", (generator.choice((0, 1, 3, 16, 40)),), "float32")

    def packed(tensors):
        return tuple(Tensor("q", t.shape, generator.choice(("float32", "float32", "float16"))) for t in tensors)

    tensors = [tensor() for _ in range(generator.randint(1, 3))]
    inputs, layers = tuple(tensors), []
    for number in range(generator.randint(1, 12)):
        reads = tuple(generator.choices(tensors[-6:], k=generator.randint(1, 3)))
        writes = tuple(tensor() for _ in range(generator.randint(1, 3)))
        kind = generator.choice(("mrvl", "mrvl", "llvm"))
        layers.append(Layer(str(number), kind, Graph(packed(reads), packed(writes), ()), reads, writes))
        tensors += writes
    return Network(inputs, tuple(generator.choices(tensors, k=3)), (), tuple(layers), ())


def qbuffers_of(network):
    return {
        layer.name: tuple(
            Buffer(sum(t.size_bytes for t in side), 128) for side in (layer.graph.inputs, layer.graph.outputs)
        )
        for layer in network.layers
    }


class Memory:
    def __init__(self, network, coincide):
        self.qbuffers = qbuffers_of(network)
        self.layout = plan_layout(network, self.qbuffers, coincide=coincide)
        self.labels = np.zeros(self.layout.size_bytes, np.int64)
        self.copies = 0
        self.write([self.span(tensor) for tensor in network.inputs], network.inputs)
        for layer in network.layers:
            (self.accelerate if layer.kind == "mrvl" else self.host)(layer)
        self.check([self.span(tensor) for tensor in network.outputs], network.outputs)

    def span(self, user):
        home, offset = self.layout.places[user]
        return slice(start := self.layout.offsets[home] + offset, start + user.size_bytes)

    def write(self, spans, tensors):
        for span, tensor in zip(spans, tensors, strict=True):
            self.labels[span] = id(tensor)

    def check(self, spans, tensors):
        for span, tensor in zip(spans, tensors, strict=True):
            assert self.labels[span].tolist() == [id(tensor)] * (span.stop - span.start)

    def host(self, layer):
        # Outputs are written first, as a kernel may read its inputs to the very end.
        self.write(list(map(self.span, layer.outputs)), layer.outputs)
        self.check(list(map(self.span, layer.inputs)), layer.inputs)

    def accelerate(self, layer):
        inputs, outputs = map(self.packed_spans, self.qbuffers[layer.name], (layer.graph.inputs, layer.graph.outputs))
        self.convert(list(map(self.span, layer.inputs)), inputs, layer.inputs)
        self.write(outputs, layer.outputs)
        self.check(inputs, layer.inputs)
        self.convert(outputs, list(map(self.span, layer.outputs)), layer.outputs)

    def packed_spans(self, qbuffer, tensors):
        starts = itertools.accumulate((tensor.size_bytes for tensor in tensors), initial=self.span(qbuffer).start)
        return list(itertools.starmap(slice, itertools.pairwise(starts)))

    def convert(self, sources, destinations, tensors):
        for source, destination, tensor in zip(sources, destinations, tensors, strict=True):
            if source != destination or source.start == source.stop:
                self.copies += 1
                self.labels[destination] = -1
                self.check([source], [tensor])
                self.write([destination], [tensor])


@pytest.mark.parametrize("coincide", [True, False])
def test_no_tensor_is_overwritten_while_it_is_needed(coincide):
    for seed in range(500):
        network = random_network(random.Random(seed))
        ports = sum(len(layer.inputs) + len(layer.outputs) for layer in network.layers if layer.kind == "mrvl")
        assert Memory(network, coincide).copies == ports or coincide


def test_a_long_chain_needs_two_tensors_and_no_copy():
    tensors = [Tensor("t", (1024,), "int8") for _ in range(101)]
    layers = tuple(
        Layer(str(i), "mrvl" if i % 2 else "llvm", Graph((x,), (y,), ()), (x,), (y,))
        for i, (x, y) in enumerate(itertools.pairwise(tensors))
    )
    memory = Memory(Network((tensors[0],), (tensors[-1],), (), layers, ()), coincide=True)
    assert (memory.layout.size_bytes, memory.copies) == (2048, 0)
