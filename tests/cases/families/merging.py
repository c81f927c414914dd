"""Layers with several inputs."""

from tests.cases.case import L, fan
from tests.cases.feeds import IMAGE, SEQUENCE, VECTOR, floats

ELEMENTWISE = (L.Add(), L.Multiply(), L.Average(), L.Maximum(), L.Minimum())

ROWS = [
    fan("merging/three", [SEQUENCE] * 3, *ELEMENTWISE, L.Concatenate(), L.Concatenate(axis=1)),
    fan("merging/broadcast", [SEQUENCE, floats(1, 3)], *ELEMENTWISE, L.Subtract()),
    fan("merging/ranks_differ", [SEQUENCE, floats(3)], *ELEMENTWISE, L.Subtract()),
    fan("merging/images", [IMAGE] * 2, L.Concatenate(axis=2), L.Concatenate(axis=-3), L.Subtract()),
    fan("merging/dot_vectors", [VECTOR] * 2, L.Dot(1), L.Dot(-1, normalize=True)),
    fan("merging/dot_sequences", [SEQUENCE] * 2, L.Dot(1), L.Dot(2), L.Dot(-1, normalize=True)),
    fan("merging/dot_axes", [SEQUENCE, floats(3, 4)], L.Dot((2, 1)), L.Dot((2, 1), normalize=True)),
    fan("merging/dot_sequence_vector", [SEQUENCE, floats(3)], L.Dot((2, 1))),
    fan("merging/dot_vector_sequence", [floats(6), SEQUENCE], L.Dot(1)),
    fan("merging/dot_rank_four", [floats(2, 4, 3), floats(5, 3)], L.Dot((3, 2))),
]
