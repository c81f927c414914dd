"""Where masks come from, what they do, and which layers hand them on."""

from tests.cases.case import KERAS_3, TF_KERAS, L, chain, fan, graph, through
from tests.cases.families.recurrent import ALL, BOTH, KINDS, STATE
from tests.cases.feeds import PADDED, SEQUENCE, TOKENS, booleans, floats, padded, tokens

MASKING = L.Masking()
EMBEDDING = L.Embedding(9, 3, mask_zero=True)
PROBE = L.SimpleRNN(2)
"""Its last output shows which steps were masked."""
MERGES = (L.Add(), L.Multiply(), L.Average(), L.Maximum(), L.Minimum(), L.Subtract())


def probed(name, *branches, feeds=PADDED, **options):
    """Does the mask outlive each branch?"""
    return fan(f"masks/{name}", feeds, *([b, PROBE] for b in branches), stem=MASKING, **options)


def merged(merges, second):
    def wire(k, a, b):
        operands = [through(k, a, MASKING, L.Dense(3)), through(k, b, second, L.Dense(3))]
        outputs = [through(k, operands, merge) for merge in merges]
        return [outputs, [through(k, y, PROBE) for y in outputs]]

    return wire


def with_initial_state(k, x, h, c):
    x = k.Masking()(x)
    return [
        k.LSTM(2, **BOTH)(x, initial_state=[h, c]),
        k.GRU(2, **ALL)(x, initial_state=h),
        k.SimpleRNN(2)(x, initial_state=h),
        k.SimpleRNN(2, unroll=True, **ALL)(x, initial_state=h),
    ]


def bidirectional_with_initial_state(k, x, forward, backward):
    return k.Bidirectional(k.GRU(2, **BOTH))(k.Masking()(x), initial_state=[forward, backward])


def encoder_decoder(k, source, target):
    _, h, c = through(k, source, EMBEDDING, L.LSTM(2, **STATE))
    return k.LSTM(2, **ALL)(through(k, target, EMBEDDING), initial_state=[h, c])


def explicit(k, x, mask):
    return [
        k.LSTM(2, **ALL)(x, mask=mask),
        k.Bidirectional(k.GRU(2, **ALL))(x, mask=mask),
        k.GlobalAveragePooling1D()(x, mask=mask),
        k.Softmax()(k.Reshape((6,))(k.Dense(1)(x)), mask=mask),
        through(k, k.GRU(2, **ALL)(x, mask=mask), PROBE),
    ]


def masked_softmax(k, x, *masks):
    return [k.Softmax(axis)(x, mask=mask) for axis in (1, -1) for mask in masks]


def submodel(k, feed, *layers):
    x = k.input(feed)
    return k.Model(x, through(k, x, layers))


def into_models(k, x):
    x = k.Masking()(x)
    return [
        submodel(k, PADDED, L.Dense(2), L.GRU(2))(x),
        k.Sequential([k.Dense(2, input_shape=PADDED.shape), k.GRU(2)])(x),
        through(k, submodel(k, PADDED, L.Dense(2))(x), PROBE),
    ]


def out_of_models(k, x):
    sequential = k.Sequential([k.Masking(input_shape=PADDED.shape), k.Dense(2)])
    functional = submodel(k, PADDED, MASKING, L.Dense(2))
    return [through(k, model(x), PROBE) for model in (sequential, functional)]


def hierarchical(k, x):
    sentence = submodel(k, tokens(3), EMBEDDING, L.GRU(2))
    return k.LSTM(2)(k.TimeDistributed(sentence)(x))


def merge_in_each_step(k, x):
    step = k.input(floats(3))
    merged = k.Maximum()([step, k.Dense(3)(step)])
    return k.TimeDistributed(k.Model(step, merged))(through(k, x, EMBEDDING))


def attention_in_model(k, x):
    """The inner model is built without a mask, and records that."""
    inner = k.input(SEQUENCE)
    model = k.Model(inner, k.Attention()([inner, k.Dense(3)(inner)]))
    return through(k, model(through(k, x, MASKING)), PROBE)


def after_operators(k, x):
    x = k.Masking()(x)
    return [through(k, y, PROBE) for y in (x * 2.0, x + x, x[:, :, :2], -x)]


ROWS = [
    *(
        fan(
            f"masks/{name}",
            PADDED,
            rnn(2),
            rnn(2, **ALL),
            rnn(2, go_backwards=True, **ALL),
            rnn(2, unroll=True, **ALL),
            stem=MASKING,
        )
        for name, rnn in KINDS.items()
    ),
    chain("masks/embedding", TOKENS, EMBEDDING, L.LSTM(3), L.Dense(2)),
    chain("masks/float_tokens", tokens(None, dtype="float32"), EMBEDDING, L.GRU(2, **ALL)),
    chain("masks/stack", TOKENS, EMBEDDING, L.LSTM(3, **ALL), L.GRU(2, **ALL), L.SimpleRNN(2)),
    fan("masks/value", padded(6, 2, value=-1), [], L.GRU(2, **ALL), stem=L.Masking(-1.0)),
    fan("masks/states", PADDED, L.LSTM(2, **BOTH), L.GRU(2, **STATE), stem=MASKING),
    fan(
        "masks/zero_output",
        PADDED,
        L.LSTM(2, zero_output_for_mask=True, **BOTH),
        L.GRU(2, zero_output_for_mask=True, **STATE),
        L.RNN(L.SimpleRNNCell(2), zero_output_for_mask=True, go_backwards=True, **ALL),
        L.RNN(L.GRUCell(2), zero_output_for_mask=True, unroll=True, **ALL),
        stem=MASKING,
    ),
    fan(
        "masks/bidirectional",
        PADDED,
        L.Bidirectional(L.LSTM(2, **ALL)),
        L.Bidirectional(L.GRU(2), merge_mode="ave"),
        L.Bidirectional(L.SimpleRNN(2, **ALL), merge_mode="mul"),
        stem=MASKING,
    ),
    fan(
        "masks/bidirectional_unrolled",
        PADDED,
        L.Bidirectional(L.GRU(2, unroll=True, **ALL)),
        L.Bidirectional(L.LSTM(2, unroll=True)),
        stem=MASKING,
    ),
    fan(
        "masks/stacked_cells",
        PADDED,
        L.RNN([L.LSTMCell(3), L.GRUCell(2)], **BOTH),
        L.RNN([L.GRUCell(2), L.SimpleRNNCell(2)], go_backwards=True),
        stem=MASKING,
    ),
    fan(
        "masks/stateful",
        PADDED,
        L.LSTM(2, stateful=True, **ALL),
        L.GRU(2, stateful=True),
        L.SimpleRNN(2, stateful=True, unroll=True, **ALL),
        stem=MASKING,
        stateful=True,
    ),
    fan(
        "masks/time_major",
        padded(4, 3),
        L.LSTM(2, time_major=True, **BOTH),
        stem=MASKING,
        only=TF_KERAS,
    ),
    graph("masks/initial_state", [PADDED, floats(2), floats(2)], with_initial_state),
    graph(
        "masks/bidirectional_initial_state",
        [PADDED, floats(2), floats(2)],
        bidirectional_with_initial_state,
    ),
    graph("masks/encoder_decoder", [TOKENS, tokens(4)], encoder_decoder),
    graph("masks/explicit", [SEQUENCE, booleans(6)], explicit, only=TF_KERAS | KERAS_3),
    graph(
        "masks/conv_lstm",
        [floats(4, 3, 3, 1), booleans(4)],
        lambda k, x, mask: k.ConvLSTM2D(2, 2, **ALL)(x, mask=mask),
        only=TF_KERAS | KERAS_3,
    ),
    probed(
        "after_recurrent",
        L.LSTM(2, **ALL),
        L.GRU(2, go_backwards=True, **ALL),
        L.Bidirectional(L.SimpleRNN(2, **ALL)),
        L.TimeDistributed(L.Dense(2)),
    ),
    probed(
        "after_pointwise",
        L.Dense(2),
        L.Activation("sigmoid"),
        [L.Dropout(0.5), L.GaussianNoise(1.0), L.GaussianDropout(0.5), L.SpatialDropout1D(0.5)],
        L.ActivityRegularization(l1=0.1),
        L.BatchNormalization(),
        [L.Dense(2), L.Masking(7.0)],
    ),
    probed("after_activations", L.LeakyReLU(), L.PReLU(), L.ELU()),
    probed("after_relu", L.ReLU(), L.AlphaDropout(0.5)),
    probed("after_layer_norm", [L.Dense(4), L.LayerNormalization()]),
    probed(
        "after_newer_layers",
        L.UnitNormalization(),
        [L.Dense(2), L.Identity()],
        L.Rescaling(2.0, 1.0),
        L.Normalization(),
        L.EinsumDense("abc,cd->abd", (None, 2)),
    ),
    probed(
        "after_keras3_layers",
        L.RMSNormalization(),
        L.SpectralNormalization(L.Dense(2)),
        only=KERAS_3,
    ),
    probed(
        "after_windows",
        L.Conv1D(2, 1),
        L.MaxPooling1D(1),
        L.AveragePooling1D(1),
        L.Reshape((6, 3)),
        L.Permute((1, 2)),
        L.ZeroPadding1D(0),
        L.UpSampling1D(1),
        L.Cropping1D((0, 0)),
    ),
    graph("masks/softmax", [SEQUENCE, booleans(6, 3), booleans(1, 3)], masked_softmax),
    fan(
        "masks/group_norm",
        PADDED,
        L.GroupNormalization(2),
        stem=[MASKING, L.Dense(4)],
        only=KERAS_3,
    ),
    fan("masks/average_pooling", TOKENS, L.GlobalAveragePooling1D(), stem=EMBEDDING),
    fan("masks/max_pooling", TOKENS, L.GlobalMaxPooling1D(), L.Flatten(), stem=EMBEDDING),
    fan("masks/time_distributed", PADDED, L.TimeDistributed(L.Dense(2)), stem=MASKING),
    fan(
        "masks/time_distributed_rnn",
        tokens(4, 3),
        [L.TimeDistributed(EMBEDDING), L.TimeDistributed(L.GRU(2))],
        [EMBEDDING, L.TimeDistributed(L.LSTM(2, **ALL))],
    ),
    graph("masks/merge_in_each_step", TOKENS, merge_in_each_step, only=KERAS_3),
    graph("masks/attention_in_model", PADDED, attention_in_model, only=KERAS_3),
    graph("masks/hierarchical", tokens(4, 3), hierarchical),
    graph("masks/merges", [PADDED, PADDED], merged(MERGES, MASKING)),
    graph("masks/merges_one_unmasked", [PADDED, SEQUENCE], merged(MERGES, [])),
    graph("masks/concatenate", [PADDED, PADDED], merged([L.Concatenate()], MASKING)),
    graph("masks/concatenate_one_unmasked", [PADDED, SEQUENCE], merged([L.Concatenate()], [])),
    graph("masks/concatenate_time", [PADDED, padded(4, 3)], merged([L.Concatenate(1)], MASKING)),
    graph("masks/dot", [PADDED, PADDED], merged([L.Dot(2)], MASKING)),
    graph("masks/into_models", PADDED, into_models),
    graph("masks/out_of_models", PADDED, out_of_models),
    graph("masks/after_operators", PADDED, after_operators, only=TF_KERAS | KERAS_3),
]
