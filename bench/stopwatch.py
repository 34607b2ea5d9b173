"""usage: stopwatch.py LOG COMMAND...  Prints the command's exit code, seconds, CPU seconds and peak KiB.

A process of its own, because a child's peak memory is never reported as less than its parent's.
"""

import os
import sys
import time

to_log = [(os.POSIX_SPAWN_OPEN, 1, sys.argv[1], os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o644)]
began = time.perf_counter()
child = os.posix_spawnp(sys.argv[2], sys.argv[2:], os.environ, file_actions=[*to_log, (os.POSIX_SPAWN_DUP2, 1, 2)])
_, status, usage = os.wait4(child, 0)
print(os.waitstatus_to_exitcode(status), time.perf_counter() - began, usage.ru_utime + usage.ru_stime, usage.ru_maxrss)
