"""Durations as flows write them: seconds, a `timedelta`, or text such as `10m` or `PT10M`."""

import math
import re
from datetime import timedelta

Duration = float | timedelta | str

_SECONDS = {"w": 604_800, "d": 86_400, "h": 3_600, "m": 60, "s": 1, "ms": 0.001}
_NUMBER = r"\d+(?:\.\d+)?"
_TERM = re.compile(rf"({_NUMBER}) ?(ms|[wdhms])")
_SHORT = re.compile(rf"(?:{_TERM.pattern} ?)+")
_ISO = re.compile(rf"P(?:{_NUMBER}[WD])*(?:T(?:{_NUMBER}[HMS])+)?")


def seconds(duration: Duration) -> float:
    """A negative duration, such as the time until a moment that has passed, is zero."""
    if isinstance(duration, timedelta):
        duration = duration.total_seconds()
    if isinstance(duration, str):
        terms = _TERM.findall(duration.lower())
        if terms and (_SHORT.fullmatch(duration) or _ISO.fullmatch(duration)):
            return sum(float(number) * _SECONDS[unit] for number, unit in terms)
    elif isinstance(duration, int | float) and math.isfinite(duration):
        return max(float(duration), 0.0)
    raise ValueError(f"{duration!r} is not a duration; give seconds, a timedelta, or text such as 10m or PT10M")
