"""The description of an input that a reader skipped."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class SkippedInput:
    """A finding, column or corpus file that was not used. No attribute holds secret text.

    Attributes:
        kind: The type of the input.
        location: The row of a finding, the position or standard title of a column, or the path of a file.
        reason: Why it was skipped.
        may_hold_secret: False only where it is evident that nothing was left unchecked.
    """

    kind: Literal["finding", "column", "file"]
    location: str
    reason: str
    may_hold_secret: bool
