"""Cuts a graph into the largest regions that form no cycle, and orders them."""

import dataclasses
import heapq
from collections.abc import Collection, Iterable, Sequence

from hybrid.graph import Graph, Node, Tensor


@dataclasses.dataclass(eq=False)
class _Unit:
    """A region of offloaded nodes, or one host node. Its level is above that of every unit that it depends on."""

    offloaded: bool
    level: int = 0
    parents: list["_Unit"] = dataclasses.field(default_factory=list)
    children: list["_Unit"] = dataclasses.field(default_factory=list)
    merged_into: "_Unit | None" = None

    def current(self) -> "_Unit":
        """The unit that this one is now part of. Merging the small into the large keeps the chain short."""
        unit = self
        while unit.merged_into:
            unit = unit.merged_into
        return unit

    @property
    def weight(self) -> int:
        return len(self.parents) + len(self.children)


def find_regions(graph: Graph, offloaded: Collection[Node], detached: Collection[Node] = ()) -> list[list[Node]]:
    """Connected regions of the `offloaded` nodes. A `detached` node does not join the regions of its operands.

    Each node joins every region that feeds it, unless that region also reaches it by way of another unit. Levels keep
    the search for such detours local, so the time is in proportion to the graph.
    """
    unit_of: dict[Tensor, _Unit] = {}
    for node in graph.nodes:
        parents = _distinct(unit_of[tensor] for tensor in node.inputs if tensor in unit_of)
        joined = _joinable(parents) if node in offloaded and node not in detached else []
        others = [parent for parent in parents if parent not in joined]
        unit = _merge(joined or [_Unit(node in offloaded)], max((parent.level + 1 for parent in others), default=0))
        unit.parents += others
        for parent in others:
            parent.children.append(unit)
        unit_of.update(dict.fromkeys(node.outputs, unit))
    regions: dict[_Unit, list[Node]] = {}
    for node in graph.nodes:
        if node in offloaded:
            regions.setdefault(unit_of[node.output].current(), []).append(node)
    return list(regions.values())


def _distinct(units: Iterable[_Unit]) -> dict[_Unit, None]:
    return dict.fromkeys(unit.current() for unit in units)


def _joinable(parents: Collection[_Unit]) -> dict[_Unit, None]:
    """The offloaded parents from which no path leads to another parent."""
    top = max((parent.level for parent in parents), default=0)
    joinable = dict.fromkeys(parent for parent in parents if parent.offloaded)
    doubtful = {parent for parent in joinable if parent.level < top}
    floor = min((parent.level for parent in doubtful), default=top)
    # The lowest unit comes first, as it is the nearest to what we are looking for.
    frontier = [(parent.level, i, parent) for i, parent in enumerate(parents) if parent.level > floor]
    heapq.heapify(frontier)
    seen = set(parents)
    while frontier and doubtful:
        for ancestor in _distinct(heapq.heappop(frontier)[2].parents):
            doubtful.discard(ancestor)
            joinable.pop(ancestor, None)
            if ancestor.level > floor and ancestor not in seen:
                seen.add(ancestor)
                heapq.heappush(frontier, (ancestor.level, len(seen), ancestor))
    return joinable


def _merge(units: Collection[_Unit], least_level: int) -> _Unit:
    level = max(least_level, *(unit.level for unit in units))
    lifts = [(child, level + 1) for unit in units if unit.level < level for child in unit.children]
    merged = max(units, key=lambda unit: unit.weight)
    merged.level = level
    for unit in units:
        if unit is not merged:
            unit.merged_into = merged
            merged.parents += unit.parents
            merged.children += unit.children
    while lifts:
        unit, level = lifts.pop()
        if (unit := unit.current()).level < level:
            unit.level = level
            lifts += [(child, level + 1) for child in unit.children]
    return merged


def schedule(graph: Graph, regions: Sequence[list[Node]]) -> list[list[Node]]:
    """The regions and the remaining nodes, as layers in an order in which they can run.

    Every region that is ready runs before the host does, and the host then does all that it can. That gives the
    fewest host layers.
    """
    inside = {node for region in regions for node in region}
    units = [*regions, *([node] for node in graph.nodes if node not in inside)]
    owner = {tensor: i for i, unit in enumerate(units) for node in unit for tensor in node.outputs}
    waiting, children = [], [list[int]() for _ in units]
    for i, unit in enumerate(units):
        parents = {owner[tensor] for node in unit for tensor in node.inputs if tensor in owner} - {i}
        waiting.append(len(parents))
        for parent in parents:
            children[parent].append(i)
    ready_regions = [i for i in range(len(regions)) if not waiting[i]]
    ready_nodes = [i for i in range(len(regions), len(units)) if not waiting[i]]

    def drain(ready: list[int]) -> list[list[Node]]:
        done = []
        while ready:
            i = heapq.heappop(ready)
            done.append(units[i])
            for child in children[i]:
                waiting[child] -= 1
                if not waiting[child]:
                    heapq.heappush(ready_regions if child < len(regions) else ready_nodes, child)
        return done

    layers = []
    while ready_regions or ready_nodes:
        layers += drain(ready_regions)
        if host := drain(ready_nodes):
            layers.append([node for (node,) in host])
    return layers
