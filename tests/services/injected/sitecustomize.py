"""On PYTHONPATH, it makes opening a source file last for as long as a file named `hold` lies beside its folder."""

import os
import sys
import time


def _hold(event, arguments):
    if event == "open" and str(arguments[0]).endswith("-raw/000.jsonl"):
        hold = os.path.join(os.path.dirname(os.path.dirname(arguments[0])), "hold")
        while os.path.exists(hold) and sys.modules["prefect.context"].TaskRunContext.get():
            time.sleep(0.1)


sys.addaudithook(_hold)
