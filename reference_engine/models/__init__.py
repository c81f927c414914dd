"""What users hold: a Model, and the Sequential that they build from layers."""
