import numpy as np
import pytest

import hybrid
from tests.support import networks
from tests.support.archives import assert_match, expected_run, members_of
from tvm_ext.formats.params import read_params

X = np.float32([[1, 2, 3, 4]])
Y = [[4, 6, 8, 10]]


@pytest.fixture
def module(affine):
    return hybrid.GraphModule(affine)


WAYS_TO_SET = {
    "by name": lambda module: module.set_input("x", X),
    "by position": lambda module: module.set_input(0, X),
    "by keyword": lambda module: module.set_input(x=X),
    "by the function's name": lambda module: module["set_input"]("x", X),
    "through get_input": lambda module: module.get_input("x").copyfrom(X),
}


@pytest.mark.parametrize("set_input", WAYS_TO_SET.values(), ids=WAYS_TO_SET)
def test_a_script_for_tvm_runs(module, set_input):
    set_input(module)
    module.run()
    assert module.get_output(0).numpy().tolist() == module.get_output("y").asnumpy().tolist() == Y
    assert module.get_output(0, np.empty((1, 4), np.float32)).tolist() == Y


def test_set_input_copies_and_zero_copy_does_not(module):
    x, y = X.copy(), np.empty_like(X)
    module.set_output_zero_copy(0, y)
    module.set_input("x", x)
    x[...] = 0
    module.run()
    assert y.tolist() == Y
    module.set_input_zero_copy("x", x)
    x[...] = 1
    module.run()
    assert y.tolist() == [[4] * 4]


def test_it_describes_its_inputs_and_outputs():
    module = hybrid.GraphModule(networks.echo())
    assert (module.get_num_inputs(), module.get_num_outputs()) == (3, 3)
    assert [module.get_input_index(name) for name in ("b:0", "other")] == [1, -1]
    shapes, dtypes = module.get_input_info()
    assert (shapes["b:0"], dtypes["b:0"]) == ((3,), "int16")


def test_a_benchmark_needs_no_inputs(module):
    result = module.benchmark("a device", repeat=3, number=2, min_repeat_ms=1)
    assert len(result.results) == 3 and 0 < result.min <= result.median <= result.max
    assert "Measured" in str(result)


MISUSES = {
    "an input that was never set": (lambda module: module.run(), "'x' is missing"),
    "an unknown input": (lambda module: module.set_input(z=X), "no input 'z'"),
    "a wrong shape": (lambda module: module.set_input(0, X.T), r"expects float32\[1, 4\]"),
    "an output before a run": (lambda module: module.get_output(0), "call run"),
    "an unknown output": (lambda module: module.get_output(1), "no output 1"),
    "sharing another type": (lambda module: module.set_input_zero_copy(0, np.float64(X)), "cannot share"),
    "an unknown function": (lambda module: module["_set"], "no function '_set'"),
}


@pytest.mark.parametrize(("misuse", "message"), MISUSES.values(), ids=MISUSES)
def test_a_misuse_is_refused(module, misuse, message):
    with pytest.raises(hybrid.Error, match=message):
        misuse(module)


def test_the_parameters_of_a_legacy_archive_can_be_set(shared):
    inputs, expected = expected_run(shared / "archives/alias_outputs.io.npz")
    raw = members_of(shared / "archives/alias_outputs.tar")["mod.params"]
    model = hybrid.load(shared / "archives/alias_outputs.tar")
    module = hybrid.GraphModule(model)
    module.set_input(**read_params(raw))
    module.set_input("p4", expected[5] + 1)
    module.run(**inputs)
    assert_match([module.get_output(5).numpy(), model.run(inputs)[5]], [expected[5] + 1, expected[5]])
    module.load_params(bytearray(raw))
    module.run()
    assert_match([module.get_output(i).numpy() for i in range(6)], expected)
