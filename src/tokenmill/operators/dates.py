"""Dates in cells. Each becomes text of one form, in UTC, so that comparing the texts compares the times."""

import re
from datetime import UTC, datetime

_ISO = re.compile(
    r"(?P<month>\d{4}-\d\d)(?:(?P<day>-\d\d)"
    r"(?:[Tt ](?P<time>\d\d(?::\d\d){0,2})(?:[.,](?P<fraction>\d+))? ?(?P<zone>Z|z|UTC|[-+]\d\d(?::?\d\d)?)?)?)?"
)
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_ANY_DATE = re.compile(
    r"(?:\d\d?/\d\d?/\d\d|\d\d?[-/.]\d\d?[-/.]\d{4}|\d\d?/\d{4}|\d{4}[-/]\d\d?[-/]\d\d?|\d{4}/\d\d?|\d{4}-\d"
    rf"|(?:[a-z]{{3,9}},? )?(?:\d\d?[- ]{_MONTH}|{_MONTH}(?: \d\d?)?),?[- ]\d{{4}})(?:$|[T ,])",
    re.IGNORECASE,
)
_WHOLE = "0001-01-01T00:00:00.000000000"


def period(text: str) -> str | None:
    """An ISO date or time, as exact as it was given: `2020-05`, or `2020-05-31T10:00`. None for any other text.

    Every `moment` within that period starts with it.
    """
    if not (found := _ISO.fullmatch(text.strip())):
        return None
    given = found["month"] + (found["day"] or "") + (f"T{found['time']}" if found["time"] else "")
    zone = (found["zone"] or "Z").upper().replace("UTC", "Z")
    try:
        in_utc = datetime.fromisoformat(given + _WHOLE[len(given) : _WHOLE.index(".")] + zone).astimezone(UTC)
    except (ValueError, OverflowError):
        return None
    return in_utc.isoformat()[: len(given)] + (f".{found['fraction']}" if found["fraction"] else "")


def moment(text: str) -> str | None:
    """The nanosecond at which an ISO date or time starts."""
    start = period(text)
    return start and start + _WHOLE[len(start) :]


def is_other_date(text: str) -> bool:
    """Whether it looks like a date, and is no ISO date. Such texts do not sort by time, or leave the month in doubt."""
    return bool(_ANY_DATE.match(text.strip())) and period(text) is None
