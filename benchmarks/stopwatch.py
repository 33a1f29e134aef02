"""`stopwatch.py FILE COMMAND…` runs a command and writes its times and peak memory to FILE."""

import json
import os
import sys
import time
from pathlib import Path

if __name__ == "__main__":
    began = time.perf_counter()
    _, status, usage = os.wait4(os.posix_spawn(sys.argv[2], sys.argv[2:], os.environ), 0)
    seconds = time.perf_counter() - began
    peak_gb = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9
    Path(sys.argv[1]).write_text(json.dumps([seconds, usage.ru_utime + usage.ru_stime, peak_gb]))
    sys.exit(os.waitstatus_to_exitcode(status))
