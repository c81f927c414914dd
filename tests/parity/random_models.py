"""Seeded random Keras models: chains, branches, masks, states, nesting and sharing."""

import random
from contextlib import suppress

from tests.cases.case import L, chain, flat, graph, through
from tests.cases.feeds import floats, padded, tokens
from tests.parity.random_layers import RandomLayers

REJECTED = (ValueError, TypeError, AttributeError, NotImplementedError)
"""How Keras turns down a layer that does not suit its input."""


def random_case(k, seed):
    """A row like those of the case table. It can be built once, and Keras may fail to run it."""
    draw = RandomLayers(random.Random(seed), k.generation)
    steps = draw.one(None, 3, 5, 6)
    if draw.chance(0.3):
        feed, stem = source(draw, steps)
        layers = stem + fitting_chain(k, draw, through(k, k.input(feed), stem), draw.size() + 1)
        return chain(f"random/{seed}", feed, *layers)
    feeds, stems = zip(*(source(draw, steps) for _ in range(draw.one(1, 1, 2, 3))), strict=True)
    stateful = draw.chance(0.1)

    def wire(k, *inputs):
        starts = [through(k, x, stem) for x, stem in zip(inputs, stems, strict=True)]
        return RandomGraph(k, draw, starts, stateful=stateful).grow(draw.random.randint(2, 7))

    return graph(f"random/{seed}", feeds, wire, stateful=stateful)


def source(draw, steps):
    """An input, and the layers that turn it into floats and give it any mask."""
    width = draw.size()
    masked = [
        (padded(steps, width), [L.Masking()]),
        (tokens(steps), [L.Embedding(9, width, mask_zero=draw.chance(0.8))]),
    ]
    shapes = [(steps, width), (steps, width), (width,), (steps, 5, width), (steps, 4, 3, width)]
    return draw.one(*masked) if draw.chance(0.55) else (floats(*draw.one(*shapes)), [])


def shape_of(x):
    return tuple(x.shape[1:])


def usable(x):
    shape = shape_of(x)
    return 0 < len(shape) < 5 and shape[-1] and all(size is None or size > 0 for size in shape)


def fitting_chain(k, draw, x, length):
    """Blueprints that Keras accepts in turn after `x`."""
    layers = []
    for _ in range(4 * length):
        blueprint = draw.layer(shape_of(x))
        with suppress(*REJECTED):
            if usable(y := blueprint.build(k)(x)):
                x = y
                layers.append(blueprint)
        if len(layers) == length:
            break
    return layers


class RandomGraph:
    """Grows a graph step by step. Each step takes a tensor `x` and returns new tensors."""

    def __init__(self, k, draw, tensors, depth=0, stateful=False):
        self.k, self.draw, self.depth, self.stateful = k, draw, depth, stateful
        self.tensors, self.loose = list(tensors), list(tensors)
        self.calls = []

    def grow(self, count):
        """The graph's outputs: every tensor that nothing has been built on."""
        wanted = len(self.tensors) + count
        for _ in range(3 * count):
            if len(self.tensors) >= wanted:
                break
            x = self.draw.one(*(self.loose if self.draw.chance(0.8) else self.tensors))
            with suppress(*REJECTED):
                results = flat(self.step(x)(x))
                if all(map(usable, results)):
                    self.tensors += results
                    self.loose = [t for t in self.loose if t is not x] + results
        # An input cannot be an output too.
        return [self.k.Dense(2)(x) if self.is_input(x) else x for x in self.loose]

    def is_input(self, x):
        return isinstance(x._keras_history[0], self.k.InputLayer)

    def step(self, x):
        steps = [self.plain] * 6 + [self.merged, self.merged, self.joined, self.operator]
        steps += [self.shared] * 2 * bool(self.calls)
        steps += [self.nested, self.nested] * (self.depth < 2)
        if len(shape_of(x)) == 2:
            steps += [self.with_states, self.attended]
            steps += [self.carrying] * 8 * self.stateful
        return self.draw.one(*steps)

    def call(self, layer, x):
        y = layer(x)
        self.calls.append((layer, shape_of(x)))
        return y

    def partner(self, x):
        """Another tensor with the axes of `x`, the last one aside."""
        return self.draw.one(*(t for t in self.tensors if shape_of(t)[:-1] == shape_of(x)[:-1]))

    def resized(self, x, width):
        return self.k.Dense(width, activation="tanh")(x)

    def plain(self, x):
        return self.call(self.draw.layer(shape_of(x)).build(self.k), x)

    def shared(self, x):
        layer, shape = self.draw.one(*self.calls)
        if shape[:-1] != shape_of(x)[:-1]:
            raise ValueError("The layer was built for other axes.")
        return layer(self.resized(x, shape[-1]))

    def merged(self, x):
        other = self.resized(self.partner(x), shape_of(x)[-1])
        return self.draw.merge().build(self.k)(self.draw.one([x, other], [other, x]))

    def joined(self, x):
        return self.k.Concatenate()([x, self.partner(x)])

    def operator(self, x):
        operators = (lambda: x * 0.5 + 1, lambda: 1 - x, lambda: x[:, ::-1], lambda: x[:, -1])
        return self.draw.one(*operators, lambda: x * self.resized(x, 1))()

    def with_states(self, x):
        kind = self.draw.one(self.draw.recurrent, self.draw.recurrent, self.draw.bidirectional)
        blueprint = kind(shape_of(x), return_state=True)
        output, *states = flat(blueprint.build(self.k)(x))
        if self.draw.chance(0.4):
            return output, states
        return blueprint.build(self.k)(self.partner(x), initial_state=states)

    def carrying(self, x):
        return self.draw.recurrent(shape_of(x), stateful=True).build(self.k)(x)

    def attended(self, x):
        value = self.resized(self.partner(x), shape_of(x)[-1])
        options = self.draw.some(use_causal_mask=True)
        if self.draw.chance(0.5):
            return self.draw.attention().build(self.k)(x, value, **options)
        simple = self.draw.one(L.Attention, L.AdditiveAttention)(use_scale=self.draw.chance(0.5))
        return simple.build(self.k)([x, value], **options)

    def nested(self, x):
        k, draw = self.k, self.draw
        distributed = len(shape_of(x)) > 1 and draw.chance(0.25)
        inner = k.input(floats(*shape_of(x)[distributed:]))
        if draw.chance(0.5):
            layers = [b.build(k) for b in fitting_chain(k, draw, inner, draw.one(1, 2, 3))]
            model = k.Sequential([k.input(floats(*shape_of(inner))), *layers])
        else:
            outputs = RandomGraph(k, draw, [inner], self.depth + 1).grow(draw.size())
            model = k.Model(inner, outputs[0] if len(outputs) == 1 or distributed else outputs)
        if draw.chance(0.15):
            model.trainable = False
        return self.call(k.TimeDistributed(model) if distributed else model, x)
