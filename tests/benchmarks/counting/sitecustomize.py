"""With this folder on PYTHONPATH, COUNT_FILE gains a byte for every hundred requests below COUNT_FOLDER.

A request is opening, listing, linking or renaming, or asking for a file's size.
"""

import itertools
import os
import sys

_FOLDER, _FILE, _requests, _stat = os.environ["COUNT_FOLDER"], os.environ["COUNT_FILE"], itertools.count(1), os.stat
_EVENTS = {"open", "os.scandir", "os.listdir", "os.link", "os.rename"}


def _count(path):
    if str(path).startswith(_FOLDER) and next(_requests) % 100 == 0:
        with open(_FILE, "ab") as file:
            file.write(b".")


def _counted_stat(path, **options):
    _count(path)
    return _stat(path, **options)


os.stat = _counted_stat
sys.addaudithook(lambda event, arguments: event in _EVENTS and _count(arguments[0]))
