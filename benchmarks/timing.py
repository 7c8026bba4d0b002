"""Time and peak memory of a command, for the benchmarks that measure a whole process."""

import os
import subprocess
import sys
import time


def ecn(*arguments: object) -> tuple[float, float]:
    """Seconds and peak megabytes."""
    command, started = [sys.executable, "-c", "from ecn_core.cli import main; main()"], time.perf_counter()
    process = subprocess.Popen([*command, *map(str, arguments)], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit("The command failed.")
    return time.perf_counter() - started, usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
