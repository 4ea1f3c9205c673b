"""Layers rebuilt from Marvell's descriptions, against what TVM 0.19 computes for the same Relay functions."""

import json
import os
import pathlib

import numpy as np
import pytest

import hybrid
from hybrid.graph import interpreter
from hybrid.importers.marvell import import_layer
from tests.marvell import recording
from tests.support.mutations import mutate_json

NETWORKS = recording.load(pathlib.Path(__file__).with_name("layers.npz"))
REFUSED = {
    "pad_of_ones": "fused pad whose value is 1.0",
    "padded_pool": "fused pad may belong to node 3 .Maxpool2D",
}
RUNNABLE = [name for name in NETWORKS if name not in REFUSED]


def results_of(layer):
    return interpreter.run(import_layer(layer.symbol, layer.description, layer.constants), layer.inputs)


def assert_matches(layer):
    for result, expected in zip(results_of(layer), layer.outputs, strict=True):
        np.testing.assert_allclose(result, expected, rtol=1e-4, atol=1e-4, strict=True)


def edited(network, edit):
    """The network's first layer, after `edit(nodes, constants)`."""
    layer = NETWORKS[network][0]
    description, constants = json.loads(layer.description), dict(layer.constants)
    edit(description["nodes"], constants)
    return layer._replace(description=json.dumps(description), constants=constants)


@pytest.mark.parametrize("name", RUNNABLE)
def test_a_layer_gives_tvms_results(name):
    for layer in NETWORKS[name]:
        assert_matches(layer)


def test_the_recorded_layers_hold_every_kind_that_the_partitioner_makes():
    nodes = [node for name in RUNNABLE for layer in NETWORKS[name] for node in json.loads(layer.description)["nodes"]]
    assert {node["attrs"]["layer_name"][0] for node in nodes} == {
        *("input", "layout_transform", "Conv2D", "FC", "Sum2D", "Concat", "reshape", "nn.batch_flatten", "squeeze"),
        *("Maxpool2D", "Avgpool2D", "GlobalMaxpool2D", "GlobalAvgpool2D"),
    }


@pytest.mark.parametrize("axes", [["0", "2", "3", "1"], ["0", "-2", "-1", "1"]])
def test_a_transpose_equals_the_change_of_layout_that_it_spells(axes):
    assert_matches(edited("joins", lambda nodes, _: nodes[1]["attrs"].update(layer_name=["transpose"], axes=axes)))


def test_random_layers_are_right_or_refused():
    if "HYBRID_MARVELL_LAYERS" not in os.environ:
        pytest.skip("HYBRID_MARVELL_LAYERS names no recording; see networks.py")
    refusals = []
    layers = [layer for found in recording.load(os.environ["HYBRID_MARVELL_LAYERS"]).values() for layer in found]
    for layer in layers:
        try:
            assert_matches(layer)
        except hybrid.Error as error:
            refusals.append(str(error))
    print(f"{len(layers)} layers, {len(refusals)} refused", *refusals, sep="\n")
    assert len(refusals) < len(layers) / 2


@pytest.mark.parametrize("name", REFUSED)
def test_a_fused_pad_that_the_description_cannot_express_is_refused(name):
    with pytest.raises(hybrid.Error, match=f"layer tvmgen_mrvl_main_0 .*{REFUSED[name]}"):
        results_of(NETWORKS[name][0])


def swap_two_constants(nodes, constants):
    first, second = "tvmgen_mrvl_main_0_const_0", "tvmgen_mrvl_main_0_const_1"
    constants[first], constants[second] = constants[second], constants[first]


def add_constant(nodes, constants):
    constants[f"tvmgen_mrvl_main_0_const_{len(constants)}"] = np.ones(3, np.float32)


def drop_operand_of_concat(nodes, constants):
    nodes[5]["attrs"]["num_inputs"] = "4"


def skip_an_input_number(nodes, constants):
    """Input 1 becomes number 2, which is also the position of an operator of the same shape."""
    nodes[1].update(input_id=["2"])
    for node in nodes[2:]:
        node["inputs"] = [[2, 0, 0] if entry[0] == 1 else entry for entry in node["inputs"]]
        node["attrs"].pop("data_layout_shape")


@pytest.mark.parametrize(
    ("network", "edit", "cause"),
    [
        ("joins", lambda _, constants: constants.clear(), "no constant that matches the kernel"),
        ("joins", swap_two_constants, "no constant that matches the kernel"),
        ("joins", add_constant, "does not mention"),
        ("joins", drop_operand_of_concat, "an operand is a constant"),
        ("joins", lambda nodes, _: nodes[2]["attrs"].update(layer_name=["Conv3D"]), "kind of layer is unknown"),
        ("joins", lambda nodes, _: nodes[2]["attrs"].update(activation_type=["tanh"]), "malformed"),
        ("zero_pad", lambda nodes, _: nodes[3]["attrs"].update(padding=["0"] * 4), "but .* is recorded"),
        ("two_inputs", skip_an_input_number, "ambiguous"),
    ],
)
def test_what_does_not_check_out_is_refused(network, edit, cause):
    with pytest.raises(hybrid.Error, match=f"layer tvmgen_mrvl_main_0 .*{cause}"):
        results_of(edited(network, edit))


def test_an_archive_from_marvells_generator_runs_from_its_descriptions(shared):
    model = hybrid.load(shared / "archives/mrvl_described.tar", precision="fp32")
    with np.load(shared / "archives/mrvl_described.io.npz") as io:
        results = model.run({tensor.name: io[f"in:{tensor.name}"] for tensor in model.inputs})
        for i, result in enumerate(results):
            np.testing.assert_allclose(result, io[f"out:{i}"], rtol=1e-5, atol=1e-5)


def test_damaged_descriptions_are_refused(fuzz):
    def mutate(layer, random):
        return layer._replace(description=mutate_json(layer.description, random))

    def parse(layer):
        import_layer(layer.symbol, layer.description, layer.constants)

    fuzz(parse, [layer for name in RUNNABLE for layer in NETWORKS[name]], mutate=mutate)
