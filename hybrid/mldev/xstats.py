"""Extended statistics: their names and ids."""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Iterator, Mapping

from hybrid.mldev.arguments import MAX_LAYERS
from hybrid.mldev.checks import U16_MAX, integer, invalid, listed
from hybrid.mldev.latency import FIGURES, Latency
from hybrid.mldev.model import LoadedModel

DEVICE_COUNTERS = ("nb_models_loaded", "nb_models_unloaded", "nb_models_started", "nb_models_stopped")
_IDS_PER_LAYER = 2 * len(FIGURES)
_IDS_PER_MODEL = len(FIGURES) + MAX_LAYERS * _IDS_PER_LAYER


@dataclasses.dataclass(frozen=True)
class Xstat:
    id: int
    name: str
    read: Callable[[], int]
    reset: Callable[[], None]


def of_device(counters: Mapping[str, int]) -> list[Xstat]:
    """These cannot be reset."""
    return [
        Xstat(position, name, functools.partial(counters.__getitem__, name), lambda: None)
        for position, name in enumerate(DEVICE_COUNTERS)
    ]


def of_model(model: LoadedModel) -> list[Xstat]:
    first_id = len(DEVICE_COUNTERS) + _IDS_PER_MODEL * model.info.model_id
    found = [] if model.packed else [*_triple(first_id, model.info.name, "RT", model.runtime)]
    for layer in model.mrvl_layers:
        layer_id = first_id + len(FIGURES) + _IDS_PER_LAYER * layer.position
        found += _triple(layer_id, layer.metadata.name, "HW", layer.hardware)
        found += _triple(layer_id + len(FIGURES), layer.metadata.name, "FW", layer.firmware)
    return found


def select(stats: list[Xstat], ids: Iterable[int] | None, *, strict: bool) -> list[Xstat]:
    """Those with these ids, or all. If `strict`, an empty list of ids means all too, and a foreign id is refused."""
    wanted = (
        None if ids is None else [integer("A statistic's id", each, 0, U16_MAX) for each in listed("stat_ids", ids)]
    )
    if wanted is None or (strict and not wanted):
        return stats
    by_id = {stat.id: stat for stat in stats}
    if strict and (foreign := [each for each in wanted if each not in by_id]):
        raise invalid(f"Statistic {foreign[0]} does not belong to that mode and model.")
    return [by_id[each] for each in wanted if each in by_id]


def _triple(first_id: int, owner: str, clock: str, latency: Latency) -> Iterator[Xstat]:
    for stat_id, figure in enumerate(FIGURES, first_id):
        read, reset = functools.partial(latency.read, figure), functools.partial(latency.reset, figure)
        yield Xstat(stat_id, f"{owner}-{figure}-{clock}-Latency-ns", read, reset)
