"""Measures a step in the same way in either environment. It reads Linux's /proc."""

import re
import time
from pathlib import Path

import numpy as np


def record(step, repeats, path):
    """Save the step's result, its best CPU time, and its peak memory above what was resident."""
    Path("/proc/self/clear_refs").write_text("5")  # Forget the peak of importing and compiling.
    before, times = _bytes("VmRSS"), []
    for _ in range(repeats):
        start = time.process_time()
        result = step()
        times.append(time.process_time() - start)
    np.savez(path, result=result, seconds=min(times), bytes=_bytes("VmHWM") - before)


def _bytes(name):
    return 1024 * int(re.search(rf"{name}:\s*(\d+)", Path("/proc/self/status").read_text())[1])
