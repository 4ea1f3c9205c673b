"""Seeded damage to bytes and to JSON. A mutation is a function of a sample and a `random.Random`."""

import json
import struct

_EDGE_INTEGERS = (0, 1, -1, 2, 127, 128, 255, 256, 65535, 65536, 2**31 - 1, -(2**31), 2**32, 2**40, 2**63 - 1, -(2**63))
_ODD_VALUES = (None, True, "", "x", "\0", "-1", "x" * 300, 0.5, -0.0, 1e-45, 1e308, 2**64, [], [[]], [0] * 70, {})


def mutate_bytes(sample, random):
    data = bytearray(sample)
    for _ in range(random.choice((1, 1, 1, 2, 4, 8))):
        # Headers and tables lie near the ends of a file, and would seldom be hit among megabytes of weights.
        distance = random.randrange(min(len(data), random.choice((256, 4096, len(data), len(data)))) or 1)
        at = distance if random.random() < 0.7 else max(0, len(data) - 1 - distance)
        length = random.choice((1, 2, 4, 8, 64))
        match random.choice(("bit", "bit", "integer", "integer", "nudge", "float", "noise", "copy", "resize")):
            case "bit" if data:
                data[at] ^= 1 << random.randrange(8)
            case "nudge" if data:
                data[at] = (data[at] + random.choice((-1, 1))) % 256
            case "integer":
                width = random.choice((1, 2, 4, 8))
                value = random.choice(_EDGE_INTEGERS) % 256**width
                _overwrite(data, at - at % width if random.random() < 0.7 else at, value.to_bytes(width, "little"))
            case "float":
                value = random.choice((float("nan"), float("inf"), -1.0, 1e-45, 3e38))
                _overwrite(data, at - at % 4, struct.pack("<f", value))
            case "noise":
                _overwrite(data, at, random.randbytes(length))
            case "copy":
                start = random.randrange(len(data) + 1)
                _overwrite(data, at, data[start : start + length])
            case _:
                data[at : at + random.choice((0, length, len(data)))] = random.randbytes(random.choice((0, 0, length)))
    return bytes(data)


def mutate_json(sample, random):
    """JSON text with values changed, dropped, repeated or swapped in. One time in ten, the text itself is damaged."""
    if random.random() < 0.1:
        return mutate_bytes(sample, random)
    root = [json.loads(sample)]
    for _ in range(random.choice((1, 1, 1, 2, 3))):
        slots = list(_slots(root))
        (parent, key), (other_parent, other_key) = random.choice(slots), random.choice(slots)
        value = parent[key]
        match random.choice(("near", "near", "edge", "odd", "other", "drop", "repeat")):
            case "near" if isinstance(value, int | float):
                parent[key] = random.choice((value + 1, value - 1, -value, value * 2))
            case "near" | "edge":
                edge = random.choice(_EDGE_INTEGERS)
                parent[key] = str(edge) if isinstance(value, str) else edge
            case "other":
                parent[key] = _copy(other_parent[other_key])
            case "drop" if parent is not root:
                del parent[key]
            case "repeat" if isinstance(parent, list) and parent is not root:
                parent.insert(key, _copy(value))
            case _:
                parent[key] = _copy(random.choice(_ODD_VALUES))
    return json.dumps(root[0]).encode()


def _overwrite(data, at, patch):
    data[at : at + len(patch)] = patch[: len(data) - at]


def _copy(value):
    return json.loads(json.dumps(value))


def _slots(container):
    """Every (container, key) in a tree of lists and dicts."""
    for key in container if isinstance(container, dict) else range(len(container)):
        yield container, key
        if isinstance(container[key], dict | list):
            yield from _slots(container[key])
