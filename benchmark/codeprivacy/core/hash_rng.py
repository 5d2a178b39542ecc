"""A random number generator whose output is the same on every platform and Python version."""

import hashlib
from collections.abc import Sequence


class HashRng:
    """Generates values by iterating SHA-256 on the `repr` of `seed`."""

    def __init__(self, *seed: object) -> None:
        self._state = hashlib.sha256(repr(seed).encode()).digest()

    def generate_integer(self, limit: int) -> int:
        """Return an integer in `range(limit)`."""
        self._state = hashlib.sha256(self._state).digest()
        return int.from_bytes(self._state) % limit

    def choose[T](self, choices: Sequence[T]) -> T:
        """Return one element of `choices`."""
        return choices[self.generate_integer(len(choices))]

    def generate_text(self, alphabet: str, length: int) -> str:
        """Return `length` characters drawn from `alphabet` with replacement."""
        return "".join(self.choose(alphabet) for _ in range(length))

    def permute[T](self, items: Sequence[T]) -> list[T]:
        """Return `items` in random order."""
        return sorted(items, key=lambda _: self.generate_integer(2**64))
