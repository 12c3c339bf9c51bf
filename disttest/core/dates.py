"""Read the dates that people write, and the timestamps that reports hold."""

import re
from contextlib import suppress
from datetime import date, datetime, timezone

_MONTHS = "january february march april may june july august september october november december"
_WEEKDAY = re.compile(r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,?\s+")
_TIME = re.compile(r"(t|,?\s+)\d{1,2}:\d\d.*$")


def parse_date(text: str) -> date:
    """A day as a person wrote it. Raises ValueError for one that can be read in two ways."""
    bare = _TIME.sub("", _WEEKDAY.sub("", text[:80].strip().lower()))
    bare = re.sub(r"^(\d{4})(\d\d)(\d\d)$", r"\1-\2-\3", re.sub(r"(?<=\d)(st|nd|rd|th)\b", "", bare))
    parts = re.findall(r"[0-9]+|[a-z]+", bare)
    years = [part for part in parts if part.isdigit() and len(part) == 4]
    if len(parts) != 3 or len(years) != 1:
        raise ValueError(f"{text!r} is not a date with a day, a month and a full year, such as 2027-06-30")
    first, second = (part for part in parts if part != years[0])
    if first.isdigit() and second.isdigit() and parts[0] != years[0]:
        if int(first) != int(second) and max(int(first), int(second)) <= 12:
            raise ValueError(f"{text!r} may have the day or the month first; write it as YYYY-MM-DD")
        month, day = sorted((first, second), key=int)
    else:
        month, day = (first, second) if second.isdigit() else (second, first)
    try:
        return date(int(years[0]), _month(month), int(day))
    except (ValueError, OverflowError):
        raise ValueError(f"{text!r} is not a day of the calendar; write it as YYYY-MM-DD") from None


def _month(text: str) -> int:
    for number, name in enumerate(_MONTHS.split(), 1):
        if len(text) >= 3 and name.startswith(text):
            return number
    return int(text)


def parse_time(text: str) -> datetime | None:
    """An ISO 8601 timestamp, in UTC. One without a zone is taken to be in UTC already."""
    # Python 3.10 reads neither a `Z` nor a fraction of any length but three or six.
    text = re.sub(r"\.\d+", lambda part: part[0].ljust(7, "0")[:7], text.strip()).replace("Z", "+00:00")
    with suppress(ValueError, OverflowError):
        moment = datetime.fromisoformat(text)
        return moment.replace(tzinfo=moment.tzinfo or timezone.utc).astimezone(timezone.utc)
    return None
