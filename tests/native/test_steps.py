import sys

import numpy as np
import pytest

from tvm_ext.native.direct import direct_call
from tvm_ext.native.memory import address
from tvm_ext.native.steps import StepTable, copy_step, python_step
from tvm_ext.plan import Status


def copying(source):
    target = np.zeros_like(source)
    return StepTable([copy_step(address(target), address(source), source.nbytes)]), target


def direct(table, inputs, outputs):
    return direct_call(table, inputs, outputs, lambda *given, **named: "otherwise", table.failure)


@pytest.mark.parametrize(
    ("statuses", "ran", "reported"),
    [
        ([0, Status.BAD_INDEX, 0], 2, 1),
        ([0, Status.HALF_OVERFLOW, Status.HALF_OVERFLOW, 0], 4, 1),
        ([Status.HALF_OVERFLOW, Status.FAILED, 0], 2, 1),
    ],
)
def test_a_failure_ends_the_walk_and_an_overflow_does_not(statuses, ran, reported):
    log = []
    table = StepTable([python_step(lambda i: log.append(i) or statuses[i], i) for i in range(len(statuses))])
    failure = table.failure(table.run())
    assert (log, failure.index, failure.status) == (list(range(ran)), reported, statuses[reported])


@pytest.mark.parametrize("error", [ValueError, KeyboardInterrupt])
def test_an_exception_reaches_the_caller_by_every_way_in(error):
    def fail():
        raise error

    table, slot = StepTable([python_step(fail)]), np.zeros(1)
    call = direct(table, [], [slot])
    for run in table.run, table.run_timed, call, call, lambda: table.run_samples([], [(slot, np.zeros((2, 1)))]):
        with pytest.raises(error):
            run()


def test_samples_pass_through_the_table_one_by_one():
    slot, samples, results = np.zeros(3), np.arange(12.0).reshape(4, 3), np.zeros((4, 3))
    table, target = copying(slot)
    assert table.run_samples([(slot, samples)], [(target, results)]) == 0
    np.testing.assert_array_equal(results, samples)


@pytest.mark.parametrize("given", [np.arange(6.0).reshape(2, 3), np.array(True), np.zeros((0, 4), "int8")])
def test_a_direct_call_returns_new_arrays(given):
    slot = np.zeros_like(given)
    table, target = copying(slot)
    results = direct(table, [slot], [target, slot])(given)
    slot[...] = target[...] = 0
    for result in results:
        np.testing.assert_array_equal(result, given, strict=True)
        assert result.flags.owndata and result.flags.writeable


@pytest.mark.parametrize(
    "given",
    [
        np.zeros((3, 2)),
        np.zeros(6),
        np.zeros((3, 2)).T,
        np.zeros((2, 3), "int64"),
        np.zeros((2, 3), ">f8"),
        np.ma.zeros((2, 3)),
        [[0.0] * 3] * 2,
        None,
    ],
)
def test_any_other_argument_takes_the_slow_way(given):
    slot = np.zeros((2, 3))
    call = direct(StepTable([]), [slot], [slot])
    assert [call(given), call(), call(slot, slot), call(slot, extra=1)] == ["otherwise"] * 4


def test_a_call_during_a_call_takes_the_slow_way():
    inner = []
    call = direct(StepTable([python_step(lambda: inner.append(call()))]), [], [np.ones(1)])
    assert (call(), inner) == (1, ["otherwise"])


def test_direct_calls_keep_reference_counts():
    slot = np.zeros(2, ">i4")
    call = direct(StepTable([python_step(lambda: None)]), [slot], [slot, slot])
    before = sys.getrefcount(slot), sys.getrefcount(slot.dtype)
    for _ in range(100):
        call(slot)
    assert (sys.getrefcount(slot), sys.getrefcount(slot.dtype)) == before
