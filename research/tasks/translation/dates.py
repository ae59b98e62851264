"""The built-in translation task, which is synthetic: written dates, and their ISO form."""

import datetime
import random
from collections.abc import Iterator

_MONTHS = "January February March April May June July August September October November December"
_DAYS = "Monday Tuesday Wednesday Thursday Friday Saturday Sunday"
_FORMS = (
    "{day} {month} {year}",
    "{month} {day}, {year}",
    "{month:.3} {day} {year}",
    "{day:02}.{number:02}.{year}",
    "{day}-{month:.3}-{year}",
    "{weekday}, {day} {month} {year}",
    "{weekday:.3} {month:.3} {day}{suffix}, {year}",
    "the {day}{suffix} of {month} {year}",
)


def dates(count: int = 12_000) -> Iterator[tuple[str, str]]:
    """Days from 1900 to 2099, each once."""
    rng = random.Random(0)
    for offset in rng.sample(range(73_049), count):
        date = datetime.date(1900, 1, 1) + datetime.timedelta(offset)
        written = rng.choice(_FORMS).format(
            day=date.day,
            suffix={1: "st", 2: "nd", 3: "rd"}.get(date.day % 10 * (date.day // 10 != 1), "th"),
            weekday=_DAYS.split()[date.weekday()],
            month=_MONTHS.split()[date.month - 1],
            number=date.month,
            year=date.year,
        )
        yield written, date.isoformat()
