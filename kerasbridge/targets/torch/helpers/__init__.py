"""Code for the generated `model.py`, which gets a copy of each definition that it uses.

The exporter reads these modules as text and never imports them, so it needs no torch.
"""
