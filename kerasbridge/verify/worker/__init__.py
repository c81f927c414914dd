"""TensorFlow's side of a verification: Keras loads the original file and runs it.

This package is copied to a scratch folder and run there, by any Python from 3.5 on. It imports
nothing else of kerasbridge, so no fault of our reader can reach the numbers that judge it.
"""
