"""Functions from a graph to a graph, which the runtime and every export share."""
