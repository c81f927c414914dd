"""The time and peak memory of one `kerasbridge` command. Needs Linux."""

import subprocess
import sys
from typing import NamedTuple

# A child's peak memory starts from its parent's, so a small process stands between.
_LAUNCHER = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024)
"""


class Cost(NamedTuple):
    seconds: float
    peak_bytes: int


def cost(*arguments: object, runs: int = 3) -> Cost:
    """The fastest of a few runs."""
    command = [sys.executable, "-m", "kerasbridge", *map(str, arguments)]
    reports = [
        subprocess.check_output([sys.executable, "-c", _LAUNCHER, *command]).split()
        for _ in range(runs)
    ]
    return min(Cost(float(seconds), int(peak)) for seconds, peak in reports)
