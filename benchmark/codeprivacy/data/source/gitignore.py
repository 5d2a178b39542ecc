"""Decides which paths git ignores."""

import re
from dataclasses import dataclass
from pathlib import Path

from pathspec import GitIgnoreSpec

from codeprivacy.data.source.files import decode_source


@dataclass(frozen=True)
class IgnoreRules:
    """The patterns that one `directory` defines."""

    directory: Path
    patterns: GitIgnoreSpec


class GitignoreMatcher:
    """Matches paths under the absolute directory `root`, whose own repository may start above it."""

    def __init__(self, root: Path) -> None:
        self._rules_by_directory = {root.parent: _read_inherited_rules(root)}

    def is_ignored(self, path: Path) -> bool:
        """Return whether git ignores `path`, assuming that it doesn't ignore its parent."""
        return _matches_rules(path, self._get_rules(path.parent))

    def _get_rules(self, directory: Path) -> list[IgnoreRules]:
        """Return the rules that apply inside `directory`, outermost first."""
        if directory not in self._rules_by_directory:
            parent_rules = [] if _is_repository_root(directory) else self._get_rules(directory.parent)
            self._rules_by_directory[directory] = parent_rules + _read_rules(directory)
        return self._rules_by_directory[directory]


def _is_repository_root(directory: Path) -> bool:
    return (directory / ".git").exists()


def _read_inherited_rules(root: Path) -> list[IgnoreRules]:
    """Return the rules above `root`, or none if they ignore it, because the user requested it explicitly."""
    repository_root = next(filter(_is_repository_root, root.parents), None)
    if repository_root is None:
        return []
    rules = []
    for directory in reversed(root.parents):
        if directory.is_relative_to(repository_root):
            rules += _read_rules(directory)
    return [] if _matches_rules(root, rules) else rules


def _read_rules(directory: Path) -> list[IgnoreRules]:
    lines = []
    for path in (directory / ".git" / "info" / "exclude", directory / ".gitignore"):
        if path.is_file():
            lines += decode_source(path.read_bytes()).splitlines()
    if not lines:
        return []
    return [IgnoreRules(directory, GitIgnoreSpec.from_lines(filter(_is_valid_pattern, lines)))]


def _is_valid_pattern(line: str) -> bool:
    """git skips a malformed line, such as one that ends in a backslash."""
    try:
        GitIgnoreSpec.from_lines([line])
    except (ValueError, re.error):
        return False
    return True


def _matches_rules(path: Path, rules: list[IgnoreRules]) -> bool:
    """The innermost directory with a matching pattern takes precedence."""
    suffix = "/" if path.is_dir() else ""
    for directory_rules in reversed(rules):
        relative_path = path.relative_to(directory_rules.directory).as_posix() + suffix
        is_ignored = directory_rules.patterns.check_file(relative_path).include
        if is_ignored is not None:
            return is_ignored
    return False
