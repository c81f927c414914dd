"""Models and weights that come from somewhere other than a whole Keras file."""
