import numpy as np
import pytest

import hybrid
from tests.support.nets import Net


@pytest.fixture(scope="module")
def net():
    """Int8 wipes out the small channels between "lopsided" and "depthwise"."""
    net, gains = Net(1, 8, 6, 6), np.reshape([512] + [1] * 7, (8, 1, 1, 1))
    weights = net.generator.uniform(-0.2, 0.4, (8, 8, 1, 1)) * gains
    y = net.op("Relu", net.conv(net.conv("x", 8, name="first"), 8, weights=weights, name="lopsided"))
    y = net.conv(y, 8, group=8, weights=net.generator.normal(size=(8, 1, 3, 3)) / gains, name="depthwise")
    net.conv(y, 8, name="last")
    return net


@pytest.fixture(scope="module")
def metric(net):
    x = net.samples(4)
    expected = np.concatenate([net.expected(each[None])[0] for each in x])
    return lambda model: -np.linalg.norm(model.map(x) - expected) / np.linalg.norm(expected)


def halves(model):
    return [name for name in ("first", "lopsided", "depthwise", "last") if model.precision[name] != "int8"]


def test_only_the_nodes_that_int8_ruins_leave_it(net, metric):
    x = net.samples(32)
    model = hybrid.tune(net.model(), iter(x), metric, 0.06)
    assert halves(model) == ["lopsided", "depthwise"]
    assert metric(model) > -0.06
    assert "tune took it out of int8" in {row.node: row.reason for row in hybrid.explain(model).rows}["lopsided"]
    again = hybrid.compile(net.model(), precision=model.precision, calibration=x)
    assert np.array_equal(again.map(x), model.map(x))


def test_a_loose_budget_keeps_all_in_int8_but_what_the_user_fixed(net, metric):
    model = hybrid.tune(net.model(), net.samples(), metric, 100, precision={"last": "fp32"}, rules="extended")
    assert (halves(model), model.rules) == (["last"], "extended")


def test_a_budget_that_fp16_misses_gives_fp32(net, metric):
    assert set(hybrid.tune(net.model(), net.samples(), metric, 0).precision.values()) == {"fp32"}


@pytest.mark.parametrize(
    ("metric", "max_drop", "message"),
    [(0.9, 0.1, "metric must be a function"), (len, -1, "max_drop must be"), (lambda _: None, 0.1, "one number")],
)
def test_wrong_arguments_are_named(net, metric, max_drop, message):
    with pytest.raises(hybrid.Error, match=message):
        hybrid.tune(net.model(), net.samples(), metric, max_drop)
