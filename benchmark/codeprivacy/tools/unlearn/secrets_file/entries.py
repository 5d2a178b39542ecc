"""A secret as one record lists it, before the corpus is searched."""

from dataclasses import dataclass

from codeprivacy.data.records import InputRecord
from codeprivacy.tools.unlearn.secrets import SecretOccurrence


@dataclass(frozen=True, repr=False)
class SecretEntry:
    """One value of one record.

    Attributes:
        corpus_contexts: Contexts from the corpus file that the record names.
        file_contexts: Contexts that the record itself gives.
        original_value: The record's spelling of a date, if `value` is its ISO form.
        is_personal: Whether `value` is an attribute of the person `owner`.
        is_encoded_in_corpus: Whether the corpus holds an encoding of `value`, which is another entry.
    """

    label: str
    kind: str
    value: str
    owner: str = ""
    job: str = ""
    corpus_contexts: tuple[SecretOccurrence, ...] = ()
    file_contexts: tuple[SecretOccurrence, ...] = ()
    original_value: str = ""
    is_personal: bool = False
    is_encoded_in_corpus: bool = False


def get_label(row: InputRecord) -> str:
    """Return the position of `row` without the file's name, such as "row 2"."""
    return row.location.rpartition(", ")[2]
