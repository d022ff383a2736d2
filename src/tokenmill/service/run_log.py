"""What a run's log on the server says: its story, and not a line for every task, whose state says as much."""

import logging

from prefect import get_run_logger

from tokenmill.core.display import literal
from tokenmill.core.errors import TokenmillError

_ending: set[str] = set()


def tell(text: str) -> None:
    get_run_logger().info("%s", literal(text, lines=True))


def leave_out_ending(task_run: str) -> None:
    """Keep this task run's "Finished in state Completed()" from the server. Other people's tasks keep theirs."""
    _ending.add(task_run)


def _mark(line: logging.LogRecord) -> bool:
    task_run = getattr(line, "task_run_id", None)
    if task_run in _ending and str(line.msg).startswith("Finished in state"):
        _ending.discard(task_run)
        line.send_to_api = line.levelno > logging.INFO
    return True


def _is_news(line: logging.LogRecord) -> bool:
    """When a deployed run has failed with a message for users, Prefect logs it once more, with a traceback."""
    error = line.exc_info[1] if line.exc_info else None
    return not (isinstance(error, TokenmillError) and str(line.msg).startswith("Engine execution"))


logging.getLogger("prefect.task_runs").addFilter(_mark)
logging.getLogger("prefect.flow_runs").addFilter(_is_news)
logging.getLogger("prefect.engine").addFilter(_is_news)
