"""A `.keras` file of Keras 3's own layers and operations, written without Keras."""

from pathlib import Path

from kerasbridge.exporters.keras import layers, operations, recurrent, windows
from kerasbridge.exporters.keras.archive import write_archive
from kerasbridge.exporters.keras.preparation import prepared
from kerasbridge.exporters.keras.translation import Translation
from kerasbridge.exporters.origin import is_approximate
from reference_engine.graph import Graph

EMITTERS = layers.EMITTERS | operations.EMITTERS | recurrent.EMITTERS | windows.EMITTERS


def write(graph: Graph, path: Path) -> None:
    write_archive(Translation(prepared(graph)).run(EMITTERS), path, is_approximate(graph))
