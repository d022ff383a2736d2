"""With this folder on PYTHONPATH, the real command meets a fault at an exact point of its work.

A point is the nth time that the process is about to create, link or rename a file below FAULT_FOLDER. At point FAULT_AT
it is killed, or with FAULT_PAUSE it makes that file and waits until it is gone. FAULT_LOG gets a line for each point.
With FAULT_FROM, counting begins at the first path that starts with it. With FAULT_DELETIONS, deleting one counts too.
"""

import itertools
import os
import signal
import sys
import threading
import time

_FOLDER, _AT = os.environ["FAULT_FOLDER"], int(os.environ["FAULT_AT"])
_points, _begun = itertools.count(1), threading.Event()


def _watch(event, arguments):
    if event in ("os.rename", "os.link", "os.symlink"):
        path = str(arguments[1])
    elif (event == "open" and arguments[2] & os.O_CREAT) or (
        event == "os.remove" and os.environ.get("FAULT_DELETIONS")
    ):
        path = str(arguments[0])
    else:
        return
    if path.startswith(_FOLDER + os.sep + os.environ.get("FAULT_FROM", "")):
        _begun.set()
    if not path.startswith(_FOLDER + os.sep) or not _begun.is_set():
        return
    point = next(_points)
    if log := os.environ.get("FAULT_LOG"):
        with open(log, "a") as lines:
            print(path.removeprefix(_FOLDER + os.sep), file=lines)
    if point != _AT:
        return
    if not (pause := os.environ.get("FAULT_PAUSE")):
        os.kill(os.getpid(), signal.SIGKILL)
    open(pause, "w").close()
    while os.path.exists(pause):
        time.sleep(0.05)


sys.addaudithook(_watch)
