"""Dates as people write them, and timestamps as reports do."""

import re
from datetime import date, datetime, timezone

import pytest

from disttest.core.dates import parse_date, parse_time


@pytest.mark.parametrize(
    "text",
    [
        *("2027-06-30", "2027/6/30", "2027.06.30", "20270630", "30.06.2027", "6/30/2027", "30-Jun-2027"),
        *("June 30th, 2027", "Wednesday, 30 June 2027", "2027-06-30T00:00:00Z", "6/30/2027 12:00 AM"),
    ],
)
def test_date_spellings(text):
    assert parse_date(text) == date(2027, 6, 30)


@pytest.mark.parametrize("text", ["06/07/2027", "30/06/27", "June 2027", "2027-30-06", "soon", "46568"])
def test_unclear_dates_are_refused(text):
    with pytest.raises(ValueError, match=re.escape(text)):
        parse_date(text)


@pytest.mark.parametrize(
    "text", ["2027-06-30T10:00:00.5Z", "2027-06-30T12:00:00.500000000+02:00", "2027-06-30 10:00:00.50"]
)
def test_timestamps_are_in_utc(text):
    assert parse_time(text) == datetime(2027, 6, 30, 10, 0, 0, 500_000, timezone.utc)
