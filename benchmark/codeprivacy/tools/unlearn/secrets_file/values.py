"""Refuses values that a spreadsheet or a redaction has changed. No message quotes a value."""

import re
from datetime import date

from codeprivacy.core.errors import BenchError
from codeprivacy.core.validation import require

ROUNDED_NUMBER = re.compile(r"-?\d([.,]\d+)?E\+\d\d")
SPREADSHEET_ERROR = re.compile(
    r"#(NAME|NOM|NOMBRE)\?|#(REF|VALUE|DIV/0|NUM|NULL|SPILL|CALC|ERROR|WERT|BEZUG)!|#N/A|#{3,}|Err:\d{3}"
)
REDACTED = re.compile(r"[\[<*]*REDACTED[\]>*]*|[\[<]redacted[\]>]|[*•]{3,}|\.\.\.")
PARTLY_REDACTED = re.compile(r"(\.\.\.|…)$|[*•]{4}")
LOCAL_DATE = re.compile(r"(\d\d?)([/.-])(\d\d?)\2(\d{4}|\d\d)(?: 0?0:00(?::00)?)?")
YEAR_FIRST_DATE = re.compile(r"(\d{4})([/.-])(\d\d?)\2(\d\d?)(?:[ T]0?0:00(?::00)?)?")
DATE_KIND = re.compile(r"birth|(^|_)(date|dob|born)($|_)|expir")
SERIAL_DATE = re.compile(r"\d{5}(\.0)?")
MONTH_COUNT = 12


def validate_value(value: str, location: str) -> None:
    """Raise if `value`, listed at `location`, cannot be the text that the model saw."""
    require(
        not ROUNDED_NUMBER.fullmatch(value),
        f"{location}: a spreadsheet has rounded a long number. Format its column as text, and retype it.",
    )
    require(
        not SPREADSHEET_ERROR.fullmatch(value),
        f"{location}: a spreadsheet error has replaced the value, as happens to one that starts with =, + "
        "or -. Format its column as text, and enter it again.",
    )
    require(not REDACTED.fullmatch(value), describe_redaction(location))


def describe_redaction(location: str) -> str:
    """Return the error message for a redacted value at `location`."""
    return f"{location}: the secret is redacted. List the whole value, or run gitleaks without --redact."


def normalize_date(value: str, kind: str, location: str) -> str:
    """Return `value` as YYYY-MM-DD if it is a date, and otherwise unchanged.

    Args:
        kind: The attribute's name. Unless it names a date, 12-34-56 is taken for a code.
        location: The row, for errors.
    """
    is_date_kind = bool(DATE_KIND.search(kind))
    require(
        not (is_date_kind and SERIAL_DATE.fullmatch(value)),
        f"{location}: a spreadsheet has saved a date as a serial number. Write YYYY-MM-DD.",
    )
    if is_date_kind and (match := YEAR_FIRST_DATE.fullmatch(value)):
        return _format_date(int(match[1]), int(match[3]), int(match[4]), location)
    match = LOCAL_DATE.fullmatch(value)
    if not match:
        return value
    first, separator, second, year = match.groups()
    has_century = len(year) == len("YYYY")
    if not (is_date_kind or separator == "/" or (separator == "." and has_century)):
        return value
    require(has_century, f"{location}: a date with a two-digit year can be read two ways. Write YYYY-MM-DD.")
    month, day = sorted((int(first), int(second)))
    iso_date = _format_date(int(year), month, day, location)
    require(
        day > MONTH_COUNT or day == month,
        f"{location}: a date can be read two ways, day first or month first. Write YYYY-MM-DD.",
    )
    return iso_date


def _format_date(year: int, month: int, day: int, location: str) -> str:
    try:
        return date(year, month, day).isoformat()
    except ValueError:
        raise BenchError(f"{location}: a date does not exist. Write it as YYYY-MM-DD.") from None
