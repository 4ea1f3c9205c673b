"""Random sequences of calls, judged by a plain account of what the device should hold."""

import collections
import functools
import os

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from hybrid import mldev
from hybrid.mldev import DeviceState, Fault, OpStatus
from tests.support.marvell_binaries import marvell_binary
from tests.support.mldev import dumped, model, pagemasks, started, xstats

MODEL_IDS = st.sampled_from([0, 0, 0, 1, 1, 2, 3, 4, 16])
QUEUE_IDS = st.sampled_from([0, 0, 1, 2])
SOURCES = st.one_of(
    st.sampled_from(["dense", "mixed", "host"]),
    st.builds(marvell_binary, st.sampled_from([1, 2, 4, 8]), st.integers(0, 40), st.integers(0, 30)),
    st.just(b"junk"),
)


class Calls(RuleBasedStateMachine):
    @initialize(mode=st.sampled_from(["lowest", "largest"]))
    def open(self, mode):
        self.descriptors = len(os.listdir("/proc/self/fd"))
        self.device = started(args=f"ocm_alloc_mode={mode}", queue_pairs=2, nb_desc=4)
        self.started = {}
        self.queued = collections.defaultdict(list)
        for source in "dense", marvell_binary(4, 20, 8):
            self.load(source)

    def succeeds(self, call, *given):
        """If the call fails, it must have changed nothing."""

        def snapshot():
            device = self.device
            return device.state, device.dump(), device.stats_get(), xstats(device), device.queue_pair_count()

        before = snapshot()
        try:
            self.result = call(*given)
        except OSError:
            assert snapshot() == before
            return False
        return True

    @rule(call=st.sampled_from(["start", "start", "stop"]))
    def start_or_stop(self, call):
        was_started = self.device.state == DeviceState.STARTED
        assert self.succeeds(getattr(self.device, call)) == (was_started == (call == "stop"))

    @precondition(lambda self: self.device.state != DeviceState.STARTED or len(self.started) > 3)
    @rule(models=st.sampled_from([0, 3, 17, 17]))
    def configure(self, models):
        if self.succeeds(self.device.configure, -1, models, 2):
            self.started.clear()
            self.queued.clear()

    @rule(qp_id=QUEUE_IDS, nb_desc=st.integers(0, 4))
    def set_up_queue(self, qp_id, nb_desc):
        if self.succeeds(self.device.queue_pair_setup, qp_id, nb_desc):
            self.queued[qp_id].clear()

    @rule(source=SOURCES)
    def load(self, source):
        if self.succeeds(self.device.model_load, model(source) if isinstance(source, str) else source):
            assert self.result == min(set(range(17)) - set(self.started))
            self.started[self.result] = False

    @rule(model_id=MODEL_IDS)
    def unload(self, model_id):
        assert self.succeeds(self.device.model_unload, model_id) == (self.started.get(model_id) is False)
        if self.started.get(model_id) is False:
            del self.started[model_id]

    @rule(model_id=MODEL_IDS, sabotage=st.sampled_from([None, None, None, 0, 1]))
    def start_model(self, model_id, sabotage):
        if sabotage is not None:
            self.device.fault_inject(Fault(job="start", errcode=3, skip=sabotage))
        if self.succeeds(self.device.model_start, model_id):
            assert self.result == self.started[model_id]
            self.started[model_id] = True
        self.device.fault_clear()

    @rule(model_id=MODEL_IDS)
    def stop_model(self, model_id):
        if self.succeeds(self.device.model_stop, model_id):
            assert self.result != self.started[model_id]
            self.started[model_id] = False

    @rule(model_id=MODEL_IDS, size=st.sampled_from([40, 41]))
    def update(self, model_id, size):
        assert not (self.succeeds(self.device.model_params_update, model_id, bytes(size)) and self.started[model_id])

    @rule(qp_id=QUEUE_IDS, model_ids=st.lists(MODEL_IDS, min_size=1, max_size=5))
    def enqueue(self, qp_id, model_ids):
        ops = [self.device.op_alloc(each) if each in self.started else mldev.Op(each) for each in model_ids]
        if self.succeeds(self.device.enqueue_burst, qp_id, ops):
            for op in ops[: self.result]:
                closed = self.device.model_info_get(op.model_id).type == mldev.ModelType.GLOW
                self.queued[qp_id].append((op, 0x61 if not self.started[op.model_id] else 0x71 if closed else 0))
            assert len(self.queued[qp_id]) <= 4

    @rule(qp_id=QUEUE_IDS, count=st.integers(0, 5))
    def dequeue(self, qp_id, count):
        if self.succeeds(functools.partial(self.device.dequeue_burst, wait_s=30), qp_id, count):
            assert [(op, op.impl_opaque) for op in self.result] == self.queued[qp_id][:count]
            assert all((op.status == OpStatus.SUCCESS) == (op.impl_opaque == 0) for op in self.result)
            del self.queued[qp_id][:count]

    @invariant()
    def pages_are_those_of_the_started_layers_and_do_not_overlap(self):
        weights, scratch = [0] * 8, [0] * 8
        for block in self.device.dump().split("Layer Information")[1:]:
            fields = dict(map(str.strip, line.split(" : ")) for line in block.splitlines() if " : " in line)
            for tile in (tile for tile in range(8) if int(fields.get("tilemask", "0"), 16) >> tile & 1):
                own = (2 ** int(fields["wb_pages"]) - 1) << int(fields["ocm_wb_start"], 16) // 16384
                assert not weights[tile] & own
                weights[tile] |= own
                scratch[tile] |= 2**64 - 2 ** (64 - int(fields["scratch_pages"]))
        assert not any(w & s for w, s in zip(weights, scratch, strict=True))
        assert pagemasks(self.device) == [f"{w | s:016X}" for w, s in zip(weights, scratch, strict=True)]

    @invariant()
    def models_and_slots_are_accounted_for(self):
        loaded, unloaded, starts, stops = xstats(self.device).values()
        assert (loaded - unloaded, starts - stops) == (len(self.started), sum(self.started.values()))
        assert sorted(map(int, dumped(self.device, "index"))) == sorted(self.device._table._slots.slots)

    def teardown(self):
        if hasattr(self, "device"):
            with self.device:
                pass
            assert not self.device._table._slots.slots and not mldev.is_valid_dev(self.device.dev_id)
            assert len(os.listdir("/proc/self/fd")) <= self.descriptors


TestCalls = Calls.TestCase
TestCalls.settings = settings(max_examples=20, stateful_step_count=50)
