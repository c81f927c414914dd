"""Rows that show the rules of `reader/dialects/rules.py`, each in as few layers as it can.

They are not in the case table, since some releases' results are refused. They are recorded with
the releases on either side of every change, through `predict`.
"""

from dataclasses import replace

from tests.cases.case import KERAS_3, TF_KERAS, L, fan, graph, through
from tests.cases.families.convolution import FIRST, SAME
from tests.cases.families.masks import EMBEDDING, MASKING, MERGES, PROBE, submodel
from tests.cases.families.recurrent import ALL, STATE
from tests.cases.feeds import PADDED, SEQUENCE, VECTOR, booleans, floats, padded, tokens
from tests.cases.writer import lone

RECURRENT = L.SimpleRNN(2, **ALL)
HEADS = L.MultiHeadAttention(1, 2)
TINY = floats(3, low=-1e-7, high=1e-7)
SENTENCES = tokens(2, 3)
# Without dropout, Keras 2 fails to build this for a fixed batch.
READER = L.TimeDistributed(L.SimpleRNN(2, dropout=0.1))
EACH_SENTENCE = ([L.TimeDistributed(EMBEDDING), READER], [EMBEDDING, READER])
GRID = floats(4, 5, 1)
TODAYS = KERAS_3 | {"tf_keras"}


def probed(name, *branches, feeds=PADDED, **options):
    """Does the mask outlive each branch?"""
    probes = ([branch, PROBE] for branch in branches)
    return fan(f"mask_after_{name}", feeds, *probes, stem=MASKING, **options)


def probed_within(name, *branches, count=1, **options):
    """Keras 3 saves the mask that each layer got, except in a model that was built without one."""

    def wire(k, *inputs):
        inner = [k.input(SEQUENCE, inputs[0].shape[0]) for _ in inputs]
        model = k.Model(lone(inner), [through(k, lone(inner), b, PROBE) for b in branches])
        return model(lone([through(k, x, MASKING) for x in inputs]))

    return graph(f"mask_within_{name}", [PADDED] * count, wire, only=KERAS_3, **options)


def after_model(k, x):
    return through(k, submodel(k, PADDED, L.Dense(2))(through(k, x, MASKING)), PROBE)


def masked_with_state(k, x, h):
    return RECURRENT.build(k)(through(k, x, MASKING), initial_state=h)


def stateful_with_state(k, x, h):
    return k.SimpleRNN(2, stateful=True)(x, initial_state=h)


def explicit_mask(k, x, mask):
    y = RECURRENT.build(k)(x, mask=mask)
    return [through(k, y, PROBE), k.Maximum()([y, k.Dense(2)(x)])]


def masked_merges(k, a, b):
    operands = [through(k, x, MASKING, L.Dense(2)) for x in (a, b)]
    return [k.Multiply()(operands), k.Maximum()(operands)]


def masked_queries(k, query, value):
    """Keras 3.4 cannot build attention on a mask, but runs it in a model built without one."""
    inner = [k.input(SEQUENCE), k.input(SEQUENCE)]
    model = k.Model(inner, [k.Attention()(inner), k.AdditiveAttention()(inner)])
    return [through(k, y, PROBE) for y in model([through(k, query, MASKING), value])]


def masked_values(k, query, value):
    return k.Attention()([query, through(k, value, MASKING, L.Dense(3))])


def merged_after_attending(k, query, value):
    """Maximum skips what is still masked."""
    value = through(k, value, MASKING, L.Dense(3))
    return k.Maximum()([value, HEADS.build(k)(query, value)])


def compiled(k):
    """Its optimiser is the only trace of the backend in a `.keras` file."""
    model = submodel(k, GRID, L.AveragePooling2D(3, 2, **SAME))
    model.compile(k.optimizers.Adam(), "mse")
    return model


_ROWS = [
    fan("hard_sigmoid", VECTOR, L.Activation("hard_sigmoid")),
    fan("sparsemax", VECTOR, L.Activation("sparsemax"), only=KERAS_3),
    fan("batch_norm", VECTOR, L.BatchNormalization(epsilon=0.1)),
    fan("unit_norm", TINY, L.UnitNormalization()),
    fan("cosine", [TINY, TINY], L.Dot(1, normalize=True)),
    fan("dot", [floats(2, 2, 3), floats(2, 2, 3)], L.Dot(3)),
    fan("random_crop", floats(6, 8, 1), L.RandomCrop(3, 5)),
    graph("training", VECTOR, lambda k, x: k.Dropout(0.5)(x, training=True), only=TODAYS),
    graph("attention_bias", floats(3, 2), lambda k, x: k.MultiHeadAttention(3, 1)(x, x)),
    fan("stacked_states", SEQUENCE, L.RNN([L.SimpleRNNCell(2), L.SimpleRNNCell(2)], **STATE)),
    # With a fixed batch
    graph("stateful_with_state", [SEQUENCE, floats(2)], stateful_with_state, stateful=True),
    fan(
        "stateful_bidirectional",
        floats(2, 3),
        L.Bidirectional(L.SimpleRNN(2, stateful=True)),
        stateful=True,
    ),
    fan("sentences_in_fixed_batch", SENTENCES, *EACH_SENTENCE, stateful=True),
    # Softmax can take this mask only where rows, steps and features are as many.
    fan("softmax", padded(5, 5), L.Softmax(), stem=MASKING, stateful=True),
    # Keras 3.4 builds this for a fixed batch only.
    probed("concatenate", L.Concatenate(), feeds=[PADDED, PADDED], stateful=True),
    # With masks
    fan("sentences", SENTENCES, *EACH_SENTENCE),
    graph("masked_with_state", [PADDED, floats(2)], masked_with_state),
    graph("explicit_mask", [SEQUENCE, booleans(6)], explicit_mask, only=TF_KERAS | KERAS_3),
    fan("bidirectional", PADDED, *map(L.Bidirectional, (RECURRENT, PROBE)), stem=MASKING),
    fan(
        "bidirectional_last",
        PADDED,
        L.Bidirectional(L.SimpleRNN(2, zero_output_for_mask=True)),
        stem=MASKING,
    ),
    fan(
        "default_cell",
        PADDED,
        L.LSTM(1, recurrent_activation="sigmoid", zero_output_for_mask=True, **ALL),
        stem=MASKING,
    ),
    graph("merges", [PADDED, PADDED], masked_merges),
    # tf.keras can apply this mask only where rows, steps and channels are as many.
    fan("group_norm", padded(5, 2), L.GroupNormalization(1), stem=[MASKING, L.Dense(5)]),
    graph(
        "softmax_given_mask",
        [floats(2, 1), booleans(2, 1)],
        lambda k, x, mask: k.Softmax()(x, mask=mask),
    ),
    graph("masked_queries", [PADDED, SEQUENCE], masked_queries),
    graph("masked_values", [floats(4, 3), PADDED], masked_values),
    graph("merged_after_attending", [SEQUENCE, PADDED], merged_after_attending),
    probed("recurrent", RECURRENT),
    probed("merges", *MERGES, feeds=[PADDED, PADDED]),
    probed("relu", L.ReLU()),
    probed("regularizer", L.BatchNormalization(), L.ActivityRegularization(l1=0.1), L.Dense(2)),
    probed("linear", L.Activation("linear")),
    probed("identity", [L.Dense(2), L.Identity()]),
    probed("scaling", L.Rescaling(2.0), L.Normalization()),
    graph("mask_after_model", PADDED, after_model),
    fan("mask_from_each_step", PADDED, [L.TimeDistributed(MASKING), PROBE]),
    probed_within("recurrent", RECURRENT),
    probed_within("scaling", L.Identity(), L.Rescaling(2.0), L.Normalization()),
    probed_within("merges", *MERGES, count=2),
    probed_within("concatenate", L.Concatenate(), count=2, stateful=True),
    probed_within("attention", L.Attention(), L.AdditiveAttention(), count=2),
]
_BY_BACKEND = [
    fan(
        "average_pooling",
        GRID,
        L.AveragePooling2D(3, 1, **SAME),
        L.AveragePooling2D(3, 2, **SAME),
        L.AveragePooling2D(2, 2, **SAME),
        L.AveragePooling2D((4, 2), 1, **SAME),
    ),
    fan("average_pooling_1d", floats(6, 1), L.AveragePooling1D(3, 2, **SAME)),
    fan("max_pooling", GRID, L.MaxPooling2D(3, 2, **SAME), L.MaxPooling2D(2, 1, **SAME)),
    fan("skipping_pooling", GRID, L.MaxPooling2D(1, 2, **SAME), L.AveragePooling2D(1, 2, **SAME)),
    fan(
        "skipping_convolution",
        GRID,
        L.Conv2D(1, 1, strides=2, **SAME),
        L.DepthwiseConv2D(2, strides=4, **SAME),
        L.SeparableConv2D(1, 1, strides=2, **SAME),
    ),
    *(
        fan(
            f"transposed_by_{stride}",
            floats(3, 1),
            *(L.Conv1DTranspose(1, size, strides=stride, **SAME) for size in sizes),
        )
        for stride, sizes in {1: (3,), 2: (1, 2, 3, 4, 5), 3: (2, 3, 4)}.items()
    ),
    fan("transposed_even", floats(3, 1), L.Conv1DTranspose(1, 2, **SAME)),
    *(
        fan(f"resizing_{method}", GRID, *(L.Resizing(*size, method) for size in ((3, 2), (7, 9))))
        for method in ("nearest", "bilinear", "bicubic")
    ),
    fan(
        "resizing_antialiased",
        GRID,
        *(L.Resizing(3, 7, method, antialias=True) for method in ("bilinear", "bicubic")),
    ),
    fan(
        "resizing_padded",
        GRID,
        *(L.Resizing(*s, pad_to_aspect_ratio=True, fill_value=3.0) for s in ((3, 8), (8, 3))),
    ),
    fan("upsampling", floats(2, 3, 1), L.UpSampling2D(3, interpolation="bicubic")),
    graph("resize_operation", GRID, lambda k, x: k.ops.image.resize(x, (3, 7), "bicubic")),
    graph(
        "pad_operation",
        GRID,
        lambda k, x: k.ops.pad(x, ((0, 0), (2, 1), (0, 0), (0, 0)), "symmetric"),
    ),
    graph("compiled", GRID, lambda k, x: compiled(k)(x), whole=compiled),
    fan("convolution_bias", floats(2, 3), L.Conv1D(2, 2, **FIRST)),
]

ROWS = [
    # Where a direct call misplaces this bias, `predict` on a CPU does not.
    fan("rules/convolution_bias", floats(2, 3), L.Conv1D(2, 2, **FIRST), only=KERAS_3),
    *(replace(row, id=f"rules/{row.id}", predicted=True) for row in _ROWS),
    *(replace(row, id=f"backends/{row.id}", predicted=True, only=KERAS_3) for row in _BY_BACKEND),
]
