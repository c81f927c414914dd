"""Layers and models as programs hold them. They describe a ModelSpec, and compute nothing."""
