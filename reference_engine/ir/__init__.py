"""The graph: its types, what an op is, and how a graph is built and run."""
