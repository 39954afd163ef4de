"""Runs an MCP server, and ends its whole process group when it or turnwire has gone.

The SDK leaves a dead server's own children running, and can do nothing once turnwire is killed.
This file is run as a script, as the group's leader: guard.py PARENT_PID COMMAND...
"""

import os
import signal
import subprocess
import sys
import threading
import time

_PARENT_POLL = 0.2
_GRACE = 2.0


def _stop_when_orphaned(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(_PARENT_POLL)
    os.killpg(0, signal.SIGTERM)
    time.sleep(_GRACE)
    os.killpg(0, signal.SIGKILL)


def main() -> None:
    parent, *command = sys.argv[1:]
    # A SIGTERM to the group is for the server. Unlike SIG_IGN, a handler is not inherited.
    signal.signal(signal.SIGTERM, lambda *_: None)
    try:
        server = subprocess.Popen(command)
    except OSError as error:
        sys.exit(f"cannot run {command[0]}: {error.strerror}")
    try:
        threading.Thread(target=_stop_when_orphaned, args=[int(parent)], daemon=True).start()
        if status := server.wait():
            how = f"exited with status {status}" if status > 0 else f"got signal {-status}"
            print(f"the process {how}", file=sys.stderr, flush=True)
    finally:
        os.killpg(0, signal.SIGKILL)


if __name__ == "__main__":
    main()
