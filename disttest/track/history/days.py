"""Days as the flags take them."""

import re
from datetime import date, datetime, timedelta, timezone

from disttest.core.dates import parse_date
from disttest.core.errors import InputError


def parse_day(text: str, flag: str) -> date:
    """A date, or so many days or weeks ago."""
    if ago := re.fullmatch(r"\s*(\d{1,4}) ?(d|days?|w|weeks?)\s*", text, re.IGNORECASE):
        days = int(ago[1]) * (7 if ago[2][0] in "wW" else 1)
        return datetime.now(timezone.utc).date() - timedelta(days)
    try:
        return parse_date(text)
    except ValueError as error:
        raise InputError(f"{flag}: {error}") from None
