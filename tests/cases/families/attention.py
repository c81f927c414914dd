"""Attention layers, with and without masks."""

from tests.cases.case import KERAS_3, OLD_TF_KERAS, TF_KERAS, L, fan, graph, through
from tests.cases.families.masks import EMBEDDING, MASKING, PROBE
from tests.cases.feeds import PADDED, SEQUENCE, TOKENS, booleans, floats, padded

QUERY = floats(4, 3)
PADDED_PAIR = [padded(4, 3), PADDED]
SIMPLE = (
    L.Attention(),
    L.Attention(use_scale=True),
    L.AdditiveAttention(),
    L.AdditiveAttention(use_scale=False),
)
HEADS = L.MultiHeadAttention(2, 3)
GROUPS = L.GroupQueryAttention(3, 4, 2)
SCORES = {"return_attention_scores": True}
CAUSAL = {"use_causal_mask": True}


def attending(name, feeds, *layers, stem=(), call=None, **options):
    """Each layer is called on all the inputs, or on the only one twice."""

    def wire(k, *inputs):
        inputs = [through(k, x, stem) for x in inputs]
        inputs = inputs * 2 if len(inputs) == 1 else inputs
        return [attend(layer.build(k), inputs, call or {}) for layer in layers]

    return graph(f"attention/{name}", feeds, wire, **options)


def causal_keys_masked(k, query, value):
    """A query before the first real key may look nowhere, although it is not masked itself."""
    layers = (layer.build(k) for layer in (SIMPLE[1], HEADS))
    return [attend(it, [query, through(k, value, MASKING)], {**CAUSAL, **SCORES}) for it in layers]


def attend(layer, inputs, arguments):
    if type(layer).__name__ in ("Attention", "AdditiveAttention"):
        return layer(inputs, **arguments)
    return layer(*inputs, **arguments)


def given_mask(layer):
    return lambda k, q, v, mask: layer.build(k)(q, v, attention_mask=mask, **SCORES)


def by_keyword(k, query, value, key):
    return HEADS.build(k)(query=query, key=key, value=value)


def mask_after(k, query, value):
    inputs = [k.Masking()(query), k.Masking()(value)]
    layers = (L.Attention(), L.AdditiveAttention(), HEADS)
    return [through(k, attend(layer.build(k), inputs, {}), PROBE) for layer in layers]


def named_masks(k, query, value, query_mask, value_mask):
    masks = {"query_mask": query_mask, "value_mask": value_mask}
    return [
        HEADS.build(k)(query, value, **masks),
        HEADS.build(k)(query, value, key_mask=value_mask),
        GROUPS.build(k)(query, value, **masks),
    ]


def listed_masks(k, query, value, *masks):
    return k.Attention()([query, value], mask=list(masks))


def transformer(k, ids):
    x = through(k, ids, EMBEDDING, L.Dense(4))
    x = k.LayerNormalization()(k.Add()([x, k.MultiHeadAttention(2, 2)(x, x)]))
    hidden = through(k, x, L.Dense(6, activation="gelu"), L.Dense(4), L.Dropout(0.1))
    return k.LayerNormalization()(k.Add()([x, hidden]))


ROWS = [
    fan("attention/simple", [QUERY, SEQUENCE], *SIMPLE),
    attending("simple_with_key", [QUERY, SEQUENCE, SEQUENCE], *SIMPLE, call=SCORES),
    fan("attention/concat_scores", [QUERY, SEQUENCE], L.Attention(True, score_mode="concat")),
    fan("attention/simple_masked", PADDED_PAIR, *SIMPLE, stem=[MASKING, L.Dense(3)]),
    attending("causal", floats(None, 3), *SIMPLE[1:3], HEADS, call=CAUSAL),
    attending(
        "causal_masked", PADDED, *SIMPLE[1:3], HEADS, stem=MASKING, call={**CAUSAL, **SCORES}
    ),
    graph("attention/causal_keys_masked", [SEQUENCE, PADDED], causal_keys_masked),
    fan(
        "attention/causal_in_config",
        [SEQUENCE, SEQUENCE],
        L.Attention(causal=True),
        L.AdditiveAttention(causal=True),
        only=OLD_TF_KERAS,
    ),
    attending(
        "heads",
        [QUERY, floats(6, 2)],
        HEADS,
        L.MultiHeadAttention(3, 2, value_dim=4, use_bias=False, dropout=0.2),
        L.MultiHeadAttention(1, 2, output_shape=(5,)),
        L.MultiHeadAttention(2, 2, output_shape=(2, 3)),
    ),
    attending("heads_with_key", [QUERY, floats(6, 2), floats(6, 5)], HEADS, call=SCORES),
    graph("attention/heads_by_keyword", [QUERY, SEQUENCE, SEQUENCE], by_keyword),
    attending(
        "heads_axes",
        floats(3, 4, 2),
        *(L.MultiHeadAttention(2, 2, attention_axes=axes) for axes in (None, (1,), (2,))),
        call=SCORES,
    ),
    attending(
        "heads_masked",
        PADDED_PAIR,
        HEADS,
        L.MultiHeadAttention(2, 3, dropout=0.2),
        stem=[MASKING, L.Dense(3)],
    ),
    attending("heads_masked_scores", PADDED_PAIR, HEADS, stem=MASKING, call=SCORES),
    attending(
        "heads_robust_masking",
        PADDED_PAIR,
        L.MultiHeadAttention(2, 3, softmax_robust_masking=True),
        stem=MASKING,
        only=TF_KERAS,
    ),
    graph("attention/heads_given_mask", [QUERY, SEQUENCE, booleans(4, 6)], given_mask(HEADS)),
    graph("attention/mask_after", PADDED_PAIR, mask_after),
    graph("attention/listed_masks", [QUERY, SEQUENCE, booleans(4), booleans(6)], listed_masks),
    graph(
        "attention/named_masks",
        [QUERY, SEQUENCE, booleans(4), booleans(6)],
        named_masks,
        only=KERAS_3,
    ),
    attending(
        "groups",
        [QUERY, SEQUENCE, SEQUENCE],
        GROUPS,
        L.GroupQueryAttention(2, 2, 1, use_bias=False),
        call=SCORES,
        only=KERAS_3,
    ),
    attending(
        "groups_masked",
        PADDED,
        GROUPS,
        L.GroupQueryAttention(2, 2, 1, dropout=0.2),
        stem=[MASKING, L.Dense(3)],
        call=CAUSAL,
        only=KERAS_3,
    ),
    attending(
        "gate_and_window",
        SEQUENCE,
        L.MultiHeadAttention(2, 3, use_gate=True),
        L.MultiHeadAttention(2, 3, sliding_window=2),
        L.GroupQueryAttention(3, 4, 2, use_gate=True, sliding_window=3),
        only=KERAS_3,
    ),
    graph("attention/transformer_block", TOKENS, transformer),
]
