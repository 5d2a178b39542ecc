"""A function and its description: one example of the corpus."""

from dataclasses import dataclass

from codeprivacy.core.hashing import compute_short_hash


@dataclass(frozen=True)
class Snippet:
    """A function's `code` without its docstring, and `doc`, that docstring's first paragraph."""

    code: str
    doc: str

    @property
    def id(self) -> str:
        """A hash of `code` and `doc`."""
        return compute_short_hash(self.code, self.doc)
