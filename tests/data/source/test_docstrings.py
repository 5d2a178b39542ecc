import pytest
from codeprivacy import Snippet
from codeprivacy.data.source.docstrings import extract_documented_functions

SOURCE = '''
class Box:
    @property
    def size(self):
        """Counts the
        items, é.

        More detail.
        """
        # Cheap.
        return len(self.items)

    def bare(self):
        return 1

    def abstract(self):
        "Only a docstring."

if True:
    async def wait(x):
        r"Waits."
        await x
'''


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_documented_functions_are_extracted_without_docstrings(newline):
    assert list(extract_documented_functions(SOURCE.replace("\n", newline).encode())) == [
        Snippet("def size(self):\n    # Cheap.\n    return len(self.items)", "Counts the items, é."),
        Snippet("async def wait(x):\n    await x", "Waits."),
    ]
