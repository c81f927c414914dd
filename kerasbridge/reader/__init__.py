"""From a Keras file to a graph: containers, then dialects, then lowering."""
