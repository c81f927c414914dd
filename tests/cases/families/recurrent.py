"""Recurrent layers and their wrappers, without masks."""

from tests.cases.case import BEFORE_3, KERAS_3, SINCE_2, TF_KERAS, L, chain, fan, graph
from tests.cases.feeds import SEQUENCE, floats

KINDS = {"simple": L.SimpleRNN, "lstm": L.LSTM, "gru": L.GRU}
ALL = {"return_sequences": True}
STATE = {"return_state": True}
BOTH = {**ALL, **STATE}
FIRST = {"data_format": "channels_first"}


def with_initial_states(k, x, h, c):
    return [
        k.SimpleRNN(2, **ALL)(x, initial_state=h),
        k.GRU(2, **STATE)(x, initial_state=[h]),
        k.LSTM(2, go_backwards=True, **BOTH)(x, initial_state=[h, c]),
    ]


def encoder_decoder(k, source, target):
    _, h, c = k.LSTM(3, **STATE)(source)
    return k.Dense(2, activation="softmax")(k.LSTM(3, **ALL)(target, initial_state=[h, c]))


def bidirectional_states(k, x, *states):
    return [
        k.Bidirectional(k.LSTM(2, **BOTH))(x, initial_state=list(states)),
        k.Bidirectional(k.GRU(2, **STATE), merge_mode="sum")(x, initial_state=list(states[:2])),
    ]


def stacked_states(k, x, *states):
    cells = [k.GRUCell(2), k.SimpleRNNCell(3)]
    return k.RNN(cells, **BOTH)(x, initial_state=list(states))


def conv_lstm_states(k, x):
    _, h, c = k.ConvLSTM2D(2, 2, padding="same", **STATE)(x)
    return k.ConvLSTM2D(2, 3, padding="same", **ALL)(x, initial_state=[h, c])


ROWS = [
    *(chain(f"recurrent/{n}", SEQUENCE, rnn(4), L.Dense(2)) for n, rnn in KINDS.items()),
    *(
        fan(
            f"recurrent/{name}_options",
            SEQUENCE,
            rnn(3, activation="relu", **ALL),
            rnn(2, go_backwards=True, **ALL),
            rnn(2, go_backwards=True, activation="linear"),
            rnn(2, unroll=True, **ALL),
        )
        for name, rnn in KINDS.items()
    ),
    fan("recurrent/no_bias", SEQUENCE, *(rnn(2, use_bias=False) for rnn in KINDS.values())),
    fan("recurrent/states", SEQUENCE, L.SimpleRNN(2, **STATE), L.LSTM(2, **BOTH), L.GRU(2, **BOTH)),
    fan(
        "recurrent/gate_activations",
        SEQUENCE,
        L.LSTM(3, recurrent_activation="hard_sigmoid", **ALL),
        L.LSTM(2, activation="softsign", recurrent_activation="tanh"),
        L.GRU(3, recurrent_activation="hard_sigmoid", **ALL),
        L.GRU(2, activation="elu", recurrent_activation="sigmoid"),
    ),
    fan(
        "recurrent/softmax_activation",
        SEQUENCE,
        *(rnn(3, activation="softmax") for rnn in KINDS.values()),
        L.LSTM(3, recurrent_activation="softmax"),
        L.GRU(3, recurrent_activation="softmax"),
    ),
    fan(
        "recurrent/reset_after",
        SEQUENCE,
        *(L.GRU(3, reset_after=after, **ALL) for after in (False, True)),
        *(L.GRU(2, reset_after=after, use_bias=False) for after in (False, True)),
    ),
    fan(
        "recurrent/training_options",
        SEQUENCE,
        L.LSTM(2, dropout=0.3, recurrent_dropout=0.3, unit_forget_bias=False, implementation=1),
        L.GRU(2, dropout=0.3, recurrent_dropout=0.3, implementation=1),
        L.SimpleRNN(2, dropout=0.3, kernel_regularizer="l2", recurrent_constraint="max_norm"),
    ),
    chain("recurrent/stack", SEQUENCE, L.LSTM(4, **ALL), L.GRU(3, **ALL), L.SimpleRNN(2)),
    chain("recurrent/unknown_length", floats(None, 3), L.GRU(3, **ALL), L.LSTM(2, **ALL)),
    chain("recurrent/one_step_one_unit", floats(1, 1), L.LSTM(1, **ALL), L.GRU(1)),
    chain(
        "recurrent/autoencoder",
        SEQUENCE,
        L.LSTM(3),
        L.RepeatVector(4),
        L.GRU(3, **ALL),
        L.TimeDistributed(L.Dense(2)),
    ),
    graph("recurrent/initial_state", [SEQUENCE, floats(2), floats(2)], with_initial_states),
    graph("recurrent/encoder_decoder", [floats(None, 2), floats(4, 3)], encoder_decoder),
    chain(
        "recurrent/stateful",
        SEQUENCE,
        L.LSTM(3, stateful=True, **ALL),
        L.GRU(3, stateful=True, **ALL),
        L.SimpleRNN(2, stateful=True),
        stateful=True,
    ),
    fan(
        "recurrent/stateful_mixed",
        SEQUENCE,
        [L.LSTM(2, **ALL), L.GRU(2, stateful=True)],
        L.LSTM(2, stateful=True, go_backwards=True),
        L.Bidirectional(L.GRU(2, stateful=True, **ALL)),
        stateful=True,
    ),
    fan(
        "recurrent/stateful_cells",
        SEQUENCE,
        L.RNN([L.GRUCell(2), L.SimpleRNNCell(3)], stateful=True),
        stateful=True,
    ),
    fan(
        "recurrent/time_major",
        floats(4, 3),
        L.LSTM(2, time_major=True, **BOTH),
        L.GRU(2, time_major=True, go_backwards=True),
        L.Bidirectional(L.SimpleRNN(2, time_major=True, **ALL)),
        only=TF_KERAS,
    ),
    fan(
        "recurrent/bidirectional",
        SEQUENCE,
        *(L.Bidirectional(L.GRU(2, **ALL), merge_mode=m) for m in ("concat", "sum", "mul", "ave")),
        L.Bidirectional(L.LSTM(2)),
    ),
    fan(
        "recurrent/bidirectional_backwards",
        SEQUENCE,
        L.Bidirectional(L.SimpleRNN(2, go_backwards=True, **ALL)),
        only=BEFORE_3,
    ),
    fan(
        "recurrent/bidirectional_unmerged",
        SEQUENCE,
        L.Bidirectional(L.SimpleRNN(2, **ALL), merge_mode=None),
        L.Bidirectional(L.LSTM(2, **STATE), merge_mode=None),
    ),
    graph("recurrent/bidirectional_states", [SEQUENCE, *[floats(2)] * 4], bidirectional_states),
    fan(
        "recurrent/backward_layer",
        SEQUENCE,
        L.Bidirectional(
            L.LSTM(2, **ALL), backward_layer=L.GRU(3, activation="relu", go_backwards=True, **ALL)
        ),
    ),
    fan(
        "recurrent/cells",
        SEQUENCE,
        L.RNN(L.SimpleRNNCell(2, activation="relu"), go_backwards=True),
        L.RNN(L.LSTMCell(2, recurrent_activation="hard_sigmoid"), **BOTH),
        L.RNN(L.GRUCell(2, reset_after=False), **ALL),
        L.Bidirectional(L.RNN(L.GRUCell(2), **ALL)),
    ),
    fan(
        "recurrent/stacked_cells",
        SEQUENCE,
        L.RNN([L.LSTMCell(3), L.LSTMCell(2), L.GRUCell(4)], **BOTH),
        L.RNN(L.StackedRNNCells([L.GRUCell(3), L.SimpleRNNCell(2)]), go_backwards=True, **ALL),
    ),
    graph("recurrent/stacked_initial_state", [SEQUENCE, floats(2), floats(3)], stacked_states),
    fan(
        "recurrent/conv_lstm_1d",
        floats(3, 7, 2),
        L.ConvLSTM1D(2, 3, **BOTH),
        L.ConvLSTM1D(2, 2, strides=2, padding="same", go_backwards=True, use_bias=False),
        L.ConvLSTM1D(2, 2, dilation_rate=2, activation="relu", recurrent_activation="sigmoid"),
        only=TF_KERAS | KERAS_3,
    ),
    fan(
        "recurrent/conv_lstm_2d",
        floats(3, 4, 5, 2),
        L.ConvLSTM2D(2, (2, 3), **BOTH),
        L.ConvLSTM2D(2, 3, strides=(2, 1), padding="same", go_backwards=True),
        only=SINCE_2,
    ),
    chain("recurrent/conv_lstm_3d", floats(2, 3, 4, 3, 1), L.ConvLSTM3D(2, (2, 3, 1), **ALL)),
    chain(
        "recurrent/conv_lstm_channels_first",
        floats(3, 2, 4, 5),
        L.ConvLSTM2D(3, (3, 2), **FIRST, **ALL),
        only=SINCE_2,
    ),
    chain("recurrent/conv_lstm_both_ways", floats(3, 3, 3, 1), L.Bidirectional(L.ConvLSTM2D(2, 2))),
    graph("recurrent/conv_lstm_initial_state", floats(2, 3, 3, 1), conv_lstm_states),
    fan(
        "recurrent/conv_lstm_stateful",
        floats(2, 3, 3, 1),
        L.ConvLSTM2D(2, 2, stateful=True),
        stateful=True,
    ),
]
