"""Names, open sizes and refusals."""

import copy
import pathlib

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

from hybrid.graph import validation
from hybrid.importers.tflite import import_tflite
from hybrid.importers.tflite.converters import CONVERTERS
from tests.support import tflite_float_cases, tflite_int8_cases, tflite_stateful_cases
from tests.support.tflite_float_cases import normal
from tests.support.tflite_models import Op, Subgraph, Value, fed, interpreted, options, pack, single, write
from tvm_ext.errors import Error


def flattening(signature):
    """A model whose reshape is computed from its input's shape."""
    model = copy.deepcopy(tflite_float_cases.CASES["RESHAPE computed"])
    model[0].inputs[0].name, model[0].inputs[0].fields = "image:0", {"shapeSignature": signature}
    return write(model)


def test_open_sizes_are_set_by_name_and_shape_computations_fold():
    graph = import_tflite(flattening([-1, -1, 4]), {"image:0": (5, 7, 4)})
    assert [output.shape for output in graph.outputs] == [(5, 28)]
    assert (len(graph.nodes), len(graph.source_ops)) == (1, 4)


def test_an_open_batch_axis_becomes_one():
    assert import_tflite(flattening([-1, 3, 4])).outputs[0].shape == (1, 12)


@pytest.mark.parametrize(
    ("shapes", "complaint"),
    [
        ({}, "'image:0' has open sizes.*shapes="),
        ({"image": (1, 2, 4)}, "not an input"),
        ({"image:0": (1, 2, 5)}, "fit"),
    ],
)
def test_missing_or_wrong_sizes_are_refused(shapes, complaint):
    with pytest.raises(Error, match=complaint):
        import_tflite(flattening([-1, -1, 4]), shapes)


def test_nodes_and_outputs_of_one_name_are_told_apart():
    x, first, second = fed(normal(3)), Value(name="a/b:0"), Value(name="a/b:0")
    graph = import_tflite(
        write([Subgraph([Op("ABS", [x], [first]), Op("NEG", [x], [second])], None, [second, first, x])])
    )
    assert graph.source_ops == {"a/b:0": "ABS", "a/b:0#1": "NEG"}
    assert [node.sources for node in graph.nodes] == [("a/b:0",), ("a/b:0#1",)]
    assert graph.output_names == ("a/b:0", "a/b:0#1", "t0")


def test_all_refused_nodes_are_listed_at_once_and_no_others():
    x, a, b, c, d = fed(normal(4)), *(Value(name=name) for name in "abcd")
    steps = [Op("FlexErf", [x], [a]), Op("ABS", [a], [b]), Op("UNIQUE", [b], [c]), Op("RESHAPE", [x, fed([2, 2])], [d])]
    with pytest.raises(Error) as refusal:
        import_tflite(write([Subgraph(steps)]))
    assert [line.strip() for line in str(refusal.value).splitlines()[1:]] == [
        "a: the operator FlexErf is not supported",
        "c: the shape of UNIQUE's result depends on the data",
        "d: the shape of its result depends on the data in 't1'",
    ]


def test_a_loop_whose_length_depends_on_the_data_is_refused():
    with pytest.raises(Error, match="the number of its rounds depends on the data"):
        import_tflite(write(tflite_stateful_cases.loop(fed(0))))


def test_a_sequence_too_long_to_unroll_is_refused():
    model = copy.deepcopy(tflite_stateful_cases.CASES["RNN over a sequence"])
    model[0].inputs[0].shape = (2, 2_000_000, 3)
    with pytest.raises(Error, match="2,000,000 steps; the limit is 10,000"):
        import_tflite(write(model))


def test_a_difference_of_constant_bools_folds():
    graph = import_tflite(write(single("SUB", [[False, False, True, True], [False, True] * 2], "bool")))
    assert graph.outputs[0].data.tolist() == [False, True, True, False]


def test_a_subgraph_that_calls_itself_is_refused():
    with pytest.raises(Error, match="nest more than"):
        import_tflite(write([Subgraph([Op("CALL_ONCE", [], [], options("CallOnce", initSubgraphIndex=0))])]))


def test_a_huge_constant_is_refused_before_it_is_made():
    with pytest.raises(Error, match="the limit is"):
        import_tflite(write(single("FILL", [[2**20, 2**20], 1.0])))


def test_a_file_that_is_cut_short_is_refused():
    content = write(tflite_float_cases.CASES["CONV_2D"])
    with pytest.raises(Error, match="damaged or cut short"):
        import_tflite(content[: len(content) // 2])


def test_an_index_is_checked_against_its_own_axis():
    x = normal(3, 4)
    with pytest.raises(Error, match="index 4 lies outside"):
        interpreted(write(single("GATHER_ND", [fed(x), fed([[0, 4]])])))([x, np.int32([[0, 4]])])


def test_weights_may_lie_after_the_flatbuffer():
    weights, x = normal(5), normal(5)
    model = schema.ModelT.InitFromPackedBuf(write(single("ADD", [fed(x), weights])))
    model.buffers[1].data, model.buffers[1].offset, model.buffers[1].size = None, 1024, weights.nbytes
    np.testing.assert_array_equal(interpreted(pack(model).ljust(1024, b"\0") + weights.tobytes())([x])[0], x + weights)


def all_small_models():
    cases = {**tflite_float_cases.CASES, **tflite_float_cases.OPTIMIZED_CASES, **tflite_stateful_cases.CASES}
    quantized = [tflite_int8_cases.random_model(name, 0) for name in tflite_int8_cases.MAKERS]
    return [write(model) for model in (*cases.values(), *quantized)]


def import_and_check(content):
    graph = import_tflite(content)
    try:
        validation.check(graph)
    except Error as error:
        raise AssertionError("the importer made a graph that is not valid") from error


def mutate_structure(content, random):
    """Changes fields and leaves the flatbuffer whole, so that the damage reaches the converters."""
    model = schema.ModelT.InitFromPackedBuf(content)
    for _ in range(random.choice((1, 1, 2, 3))):
        subgraph = random.choice(model.subgraphs)
        tensor, operator = random.choice(subgraph.tensors), random.choice(subgraph.operators)
        number = random.choice((-2, -1, 0, 0, 1, 2, 3, 4, 7, 100, 2**16, 2**31 - 1))
        match random.choice(("shape", "rank", "type", "operand", "count", "kind", "option", "value", "role")):
            case "shape" if len(tensor.shape):
                tensor.shape = list(tensor.shape)
                tensor.shape[random.randrange(len(tensor.shape))] = number
            case "rank":
                tensor.shape = random.choice(([], [*tensor.shape[1:]], [1, *tensor.shape], [*tensor.shape, 1]))
            case "type":
                tensor.type = random.randrange(20)
            case "operand" if len(operator.inputs):
                operator.inputs = list(operator.inputs)
                operator.inputs[random.randrange(len(operator.inputs))] = random.randrange(-1, len(subgraph.tensors))
            case "count":
                field = random.choice(("inputs", "outputs"))
                listed = list(getattr(operator, field))
                setattr(operator, field, random.choice((listed[:-1], listed + listed[-1:], [])))
            case "option" if operator.builtinOptions:
                fields = [
                    name for name, value in vars(operator.builtinOptions).items() if isinstance(value, int | float)
                ]
                if fields:
                    field = random.choice(fields)
                    kind = type(getattr(operator.builtinOptions, field))
                    setattr(operator.builtinOptions, field, kind(min(number, random.choice((4, 127)))))
            case "value" if tensor.buffer and len(data := model.buffers[tensor.buffer].data.copy()) >= 4:
                at = random.randrange(len(data) // 4) * 4
                data[at : at + 4] = np.int32([number]).view(np.uint8)
                model.buffers[tensor.buffer].data = data
            case "role":
                subgraph.inputs, tensor.buffer = [*subgraph.inputs, subgraph.tensors.index(tensor)], 0
            case _:
                code = model.operatorCodes[operator.opcodeIndex]
                code.builtinCode = random.randrange(162)
                code.deprecatedBuiltinCode = min(code.builtinCode, 127)
    return pack(model)


def test_damaged_bytes_are_refused_or_give_a_valid_graph(fuzz):
    fuzz(import_and_check, all_small_models(), count=600)


def test_damaged_fields_are_refused_or_give_a_valid_graph(fuzz):
    fuzz(import_and_check, all_small_models(), count=600, mutate=mutate_structure)


def test_the_manual_lists_every_operator():
    page = (pathlib.Path(__file__).parents[2] / "docs" / "tflite.md").read_text()
    assert [kind for kind in CONVERTERS if f"`{kind}`" not in page] == []
