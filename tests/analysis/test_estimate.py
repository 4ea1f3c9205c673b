import pytest

import hybrid
from hybrid.analysis.work import multiply_adds
from hybrid.archive.contents import Contents
from hybrid.compiler import compile_network
from hybrid.graph import Node, Tensor, ops
from tests.support.chains import chain


def estimated(source, **options):
    return hybrid.estimate(Contents.of(compile_network(source, **options)))


@pytest.mark.parametrize("tiles", [1, 8])
def test_the_bound_is_the_work_at_the_published_peak(tiles):
    (row,) = estimated(chain(["Conv"], channels=64, size=10), tiles=tiles).rows
    assert row.multiply_adds == 64 * 64 * 10 * 10
    assert row.modelled_us == pytest.approx({1: 1.6, 8: 0.2}[tiles])
    assert (row.fits, row.pinned, row.moved_bytes) == (True, True, 2 * 6400 * 2)


def test_weights_that_do_not_fit_are_moved_in_every_call():
    (row,) = estimated(chain(["Conv"], channels=1024, size=1), tiles=1).rows
    assert (row.fits, row.pinned) == (False, False)
    assert row.moved_bytes > row.weight_bytes >= 2 * 1024 * 1024


def test_the_report_says_that_it_is_modelled_and_unchecked():
    text = str(estimated(chain(["Conv"])))
    assert "modelled, not measured" in text
    assert "never checked on hardware" in text


def test_closed_code_has_no_bound(shared):
    report = hybrid.estimate(hybrid.inspect(shared / "archives/mrvl_opaque.tar"))
    assert {row.modelled_us for row in report.rows} == {None}
    assert "of closed code" in str(report)


@pytest.mark.parametrize(
    ("op", "inputs", "output", "expected"),
    [
        (ops.Conv(groups=4), [(1, 5, 5, 4), (8, 3, 3, 1)], (1, 3, 3, 8), 9 * 8 * 9),
        (ops.ConvTranspose(strides=(2, 2)), [(1, 3, 3, 4), (6, 2, 2, 4)], (1, 6, 6, 6), 36 * 6 * 4),
        (ops.Dense(), [(2, 7, 5), (3, 5)], (2, 7, 3), 14 * 15),
        (ops.MatMul(), [(1, 3, 4), (2, 4, 5)], (2, 3, 5), 2 * 3 * 4 * 5),
        (ops.Lstm(), [(6, 1, 32), (32, 8)], (6, 1, 8), 6 * 32 * 8),
        (ops.Softmax(), [(1, 10)], (1, 10), 0),
    ],
)
def test_multiply_adds_follow_each_operators_definition(op, inputs, output, expected):
    operands = tuple(Tensor("", shape, "float32") for shape in inputs)
    assert multiply_adds(Node(op, operands, (Tensor("", output, "float32"),))) == expected
