import pickle

import numpy as np
import pytest

import hybrid
from tests.support import networks
from tests.support.archives import saved_members, tar_of

ONE = np.float32([[1, 2]])
COPIES = {
    "compiled": lambda model: model,
    "loaded": lambda model: hybrid.load(tar_of(saved_members(model))),
    "unpickled": lambda model: pickle.loads(pickle.dumps(model)),
}


@pytest.mark.parametrize("copy", COPIES.values(), ids=COPIES)
def test_only_a_stream_carries_the_state(copy):
    model = copy(networks.running_total())
    assert [tensor.name for tensor in (*model.inputs, *model.outputs)] == ["x", "y"]
    stream, other = model.stream(), model.stream()
    assert [stream(ONE).tolist() for _ in range(3)] == [[[22, 24]], [[24, 28]], [[26, 32]]]
    assert other(x=ONE).tolist() == model(ONE).tolist() == model(ONE).tolist() == [[22, 24]]
    assert model.map(np.tile(ONE, (3, 1))).tolist() == [[22, 24]] * 3
    stream.reset()
    assert stream(ONE).tolist() == [[22, 24]]


def test_a_call_that_fails_leaves_the_state_as_it_was():
    stream = networks.running_total().stream()
    stream(ONE)
    with pytest.raises(hybrid.Error, match="overflows"):
        stream(ONE * 1e6)
    assert stream(ONE).tolist() == [[24, 28]]


def test_a_stream_takes_up_new_callbacks_and_keeps_its_state():
    model, seen = networks.running_total(), []
    stream = model.stream()
    stream(ONE)
    model.register(quantize=lambda layer, *rest: (seen.append(layer.name), layer.quantize(*rest)))
    assert stream(ONE).tolist() == [[24, 28]] and seen == ["double"]
