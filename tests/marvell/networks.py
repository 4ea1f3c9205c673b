"""Runs in TVM 0.19: `networks.py FILE [COUNT]` records the layers of the named networks, or of COUNT random ones.

`layers.npz` is the first kind. The tests also judge a file of the second kind that HYBRID_MARVELL_LAYERS names.
"""

import logging
import sys

import numpy as np
import recording
from generator import describe
from tvm import relay
from tvm.relay import nn

random = np.random.default_rng(0)


def weights(*shape):
    return relay.const(random.standard_normal(shape).astype(np.float32) / 3)


def image(name="x", shape=(1, 4, 9, 8)):
    return relay.var(name, shape=shape)


def shape_of(x):
    return [int(size) for size in relay.frontend.common.infer_shape(x)]


def conv(x, channels=4, size=(1, 1), groups=1, **settings):
    kernel = weights(channels, shape_of(x)[1] // groups, *size)
    return nn.conv2d(x, kernel, channels=channels, kernel_size=size, groups=groups, **settings)


def biased(x):
    return x + weights(1, shape_of(x)[1], 1, 1)


def batch_norm(x, **settings):
    gamma, beta, mean = (weights(shape_of(x)[1]) for _ in range(3))
    return nn.batch_norm(
        x, gamma, beta, mean, relay.const(random.random(shape_of(x)[1], np.float32) + 0.1), **settings
    )[0]


def pad(x, value=0.0):
    return nn.pad(x, ((0, 0), (0, 0), (1, 2), (0, 1)), value)


def dense(x, units=5):
    return nn.dense(x, weights(units, shape_of(x)[1]), units)


def pools():
    x = conv(image())
    window = {"pool_size": (3, 2), "strides": (3, 2), "padding": (1, 1, 0, 0)}
    return [
        nn.max_pool2d(x, **window),
        nn.max_pool2d(x, **window, ceil_mode=True, dilation=(2, 1)),
        *(nn.avg_pool2d(x, **window, ceil_mode=c, count_include_pad=p) for c in (False, True) for p in (False, True)),
        nn.global_avg_pool2d(x),
        nn.global_max_pool2d(x),
    ]


def convolutions():
    x = nn.relu(biased(conv(image(shape=(2, 3, 11, 12)), 6, (3, 2), strides=(2, 1), padding=(1, 0, 2, 1))))
    x = nn.relu(batch_norm(biased(conv(x, 6, (3, 3), groups=6, dilation=(1, 2))), epsilon=0.01))
    return [batch_norm(conv(x), center=False, scale=False)]


def sums():
    x = conv(image())
    y = nn.relu(nn.max_pool2d(x) + conv(x))
    return [nn.max_pool2d(y + nn.global_avg_pool2d(y)) + weights(1, 4, 9, 8), x]


def joins():
    x = conv(image())
    return [conv(relay.concatenate([x, conv(x, 2), conv(x, 3)], 1))]


def heads():
    x = conv(image())
    pooled = nn.global_avg_pool2d(x)
    hidden = nn.relu(dense(nn.batch_flatten(x)) + weights(1, 5))
    return [dense(hidden), dense(relay.reshape(pooled, (1, 4)))]


def reshapes():
    x = nn.conv2d(
        image(shape=(1, 1, 1, 4)), weights(6, 1, 1, 4), data_layout="NHWC", kernel_layout="OHWI", out_layout="NHWC"
    )
    return [dense(relay.squeeze(x, (1, 2))), nn.batch_flatten(x), relay.reshape(x, (1, 2, 3, 1))]


def two_inputs():
    return [nn.max_pool2d(conv(image("b"))) + conv(image("a", (1, 2, 9, 8)))]


def doubled():
    x = nn.max_pool2d(conv(image()))
    return [conv(relay.concatenate([x, x], 1))]


NETWORKS = {
    **{
        network.__name__: network
        for network in (pools, convolutions, sums, joins, heads, reshapes, two_inputs, doubled)
    },
    "zero_pad": lambda: [conv(pad(conv(image())), size=(3, 3))],
    "pad_of_ones": lambda: [conv(pad(conv(image()), 1.0), size=(3, 3))],
    "padded_pool": lambda: [nn.max_pool2d(pad(conv(image())), (2, 2))],
    "constant_in_concat": lambda: [conv(relay.concatenate([weights(1, 2, 9, 8), conv(image())], 1))],
}


def random_network():
    def window():
        size = int(random.integers(1, 4))
        return {"pool_size": (size, size), "padding": (size // 2, size // 2, (size - 1) // 2, (size - 1) // 2)}

    def other():
        return values[random.integers(len(values))]

    steps = [
        conv,
        lambda x: nn.relu(biased(conv(x, size=(3, 3), padding=1))),
        lambda x: batch_norm(conv(x, size=(3, 3), padding=1, groups=4)),
        lambda x: conv(pad(x, random.choice([0.0, 0.0, 1.0])), size=(4, 2)),
        lambda x: nn.max_pool2d(pad(x), (4, 2)),
        lambda x: nn.max_pool2d(x, **window()),
        lambda x: nn.avg_pool2d(x, **window()),
        lambda x: x + other(),
        lambda x: nn.relu(other() + x),
        lambda x: x + weights(1, 4, 9, 8),
        lambda x: weights(1, 4, 9, 8) + x,
        lambda x: conv(relay.concatenate([x, other(), other()], 1)),
        relay.tanh,
    ]
    values = [conv(image(name)) for name in "ab"[: random.integers(1, 3)]]
    for _ in range(random.integers(2, 8)):
        values.append(steps[random.integers(len(steps))](values[-1] if random.random() < 0.7 else other()))
    return [values[-1], values[-3]]


def main(path, count=0):
    logging.disable()
    layers = {}
    for name, network in ({i: random_network for i in range(int(count))} or NETWORKS).items():
        try:
            layers[name] = list(describe(network(), random))
        except KeyError:  # the real generator fails likewise, on a constant that is used twice
            if not count:
                raise
    recording.save(path, layers)


if __name__ == "__main__":
    main(*sys.argv[1:])
