import os
import sys

# `python -m` puts the working directory first, where a downloaded `h5py.py` would be run.
if sys.path[0] == os.getcwd() != os.path.dirname(os.path.dirname(__file__)):
    del sys.path[0]

from kerasbridge.cli import main

main(prog_name="kerasbridge")
