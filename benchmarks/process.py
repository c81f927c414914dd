"""The time and peak memory of one `kerasbridge` command, or another Python process. Needs Linux."""

import subprocess
import sys
from typing import NamedTuple

# A child's peak memory starts from its parent's, so a small process stands between.
_LAUNCHER = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
seconds, used = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN)
print(seconds, used.ru_utime + used.ru_stime, used.ru_maxrss * 1024)
"""


class Cost(NamedTuple):
    seconds: float
    processor_seconds: float  # steadier than the clock on a busy machine
    peak_bytes: float


def cost(*arguments: object, runs: int = 3) -> Cost:
    return python_cost("-m", "kerasbridge", *arguments, runs=runs)


def python_cost(*arguments: object, runs: int = 3) -> Cost:
    """The fastest of a few runs."""
    command = [sys.executable, *map(str, arguments)]
    reports = [
        subprocess.check_output([sys.executable, "-c", _LAUNCHER, *command]).split()
        for _ in range(runs)
    ]
    return min(Cost(*map(float, report)) for report in reports)
