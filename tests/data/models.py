from reference_engine import Model
from reference_engine.ir.graph import Graph, Input
from reference_engine.ir.shapes import BATCH, STEPS


def echo(*specs):
    """A model whose outputs are its inputs."""
    return Model(Graph(specs, (), tuple(spec.name for spec in specs)))


def flat(features, name="x"):
    return Input(name, (BATCH, features), "float", (None, features))


def sequence(steps, features, name="x"):
    return Input(name, (BATCH, STEPS, features), "float", (None, steps, features))


def tokens(steps, name="x"):
    return Input(name, (BATCH, STEPS), "int", (None, steps))
