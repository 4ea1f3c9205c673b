"""The fuzzer finds what it is meant to find."""

import json
import os
import signal

import pytest

from tests.support.fuzzing import Campaign
from tests.support.mutations import mutate_json
from tvm_ext.errors import Error

SAMPLE = b"header" + bytes(range(50))


def spin():
    while True:
        pass


@pytest.mark.parametrize(
    ("fault", "kind"),
    [
        (lambda: [][0], "IndexError"),
        (lambda: bytearray(1 << 32), "MemoryError"),
        (lambda: os.kill(os.getpid(), signal.SIGSEGV), "a crash with SIGSEGV"),
        (spin, "a hang"),
    ],
)
def test_a_fault_is_reported_with_an_input_that_shows_it(fault, kind):
    campaign = Campaign(lambda data: data.startswith(b"header") or fault(), [SAMPLE], 100, cpu_seconds=0.05)
    ((found, (number, _)),) = campaign.run().faults.items()
    assert found.startswith(kind)
    assert not campaign.input(number).startswith(b"header")


def test_refusals_are_counted_and_are_no_fault():
    def parse(data):
        if len(data) != len(SAMPLE):
            raise Error("The length is wrong.")

    campaign = Campaign(parse, [SAMPLE], 200)
    outcome = campaign.run()
    assert not outcome.faults
    assert outcome.refused == sum(len(campaign.input(number)) != len(SAMPLE) for number in range(200)) > 0
    assert outcome.accepted == 200 - outcome.refused


def test_damaged_json_reaches_past_the_decoder():
    def parse(text):
        try:
            graph = json.loads(text)
        except ValueError as error:
            raise Error("This is no JSON.") from error
        return graph["nodes"][graph["head"]]

    outcome = Campaign(parse, [b'{"nodes": [1, 2], "head": 1}'], 200, mutate_json).run()
    assert {kind.split()[0] for kind in outcome.faults} == {"IndexError", "KeyError", "TypeError"}
