"""Classifies the column titles of a secrets file."""

import re

from codeprivacy.tools.unlearn.secrets import ATTRIBUTE_BY_KEY

SECRET_TITLES = ("secret", "secrets", "value", "secret_value")
CODE_TITLES = ("code", "context", "snippet", "line", "match")
BEFORE_TITLES = ("before", "prefix", "prompt")
AFTER_TITLES = ("after", "suffix")
NAME_TITLES = ("name", "full_name", "person", "owner")
JOB_TITLES = ("job", "occupation")
KIND_TITLES = ("kind", "attribute", "type", "ruleid", "rule_id")
CONTEXT_TITLES = (*CODE_TITLES, *BEFORE_TITLES, *AFTER_TITLES)
# Password managers' exports.
PASSWORD_TITLES = ("password", "login_password")
URL_TITLES = ("url", "login_uri", "website", "web_site")
USERNAME_TITLES = ("username", "login_username", "login_name")
LOGIN_METADATA_TITLES = ("title", "folder", "group", "grouping", "tags", "guid", *USERNAME_TITLES)

HEADER_TITLES = {
    *SECRET_TITLES,
    *CONTEXT_TITLES,
    *NAME_TITLES,
    *JOB_TITLES,
    *KIND_TITLES,
    *PASSWORD_TITLES,
}
SOURCE_TITLES = ("file", "path", "commit", "repository", "repo")
BOOLEAN = re.compile(r"true|false|yes|no", re.IGNORECASE)
_COUNTER = re.compile(r"\d{1,6}(\.0)?")
_FLAG = re.compile(rf"{BOOLEAN.pattern}|[01yn]|(in)?active|enabled|disabled|revoked|rotated", re.IGNORECASE)
_TIMESTAMP = re.compile(r"[\d\s:./+TZ-]+")
# Both the title and the value must match: an "id" of nine digits may be a national ID.
BOOKKEEPING_PATTERNS = {
    **dict.fromkeys(("id", "index", "row", "no", "user_id", "line_number"), _COUNTER),
    **dict.fromkeys(("active", "is_active", "enabled", "verified", "deleted", "status"), _FLAG),
    **dict.fromkeys(("archived", "favorite", "fav", "reprompt", "rotated", "revoked"), _FLAG),
    **dict.fromkeys(("created", "created_at", "updated", "updated_at", "modified", "timestamp"), _TIMESTAMP),
}
STANDARD_TITLES = {
    *HEADER_TITLES,
    *SOURCE_TITLES,
    *BOOKKEEPING_PATTERNS,
    *ATTRIBUTE_BY_KEY,
    *URL_TITLES,
    *LOGIN_METADATA_TITLES,
    *("note", "notes", "comment", "description", "totp", "login_totp"),
}
CREDENTIAL_KIND = re.compile(r"pass(word|wd|phrase)|token|secret|credential|key($|_)|connection|dsn|db_url")


def is_bookkeeping(title: str, cell: str) -> bool:
    """Return whether `cell` is a row ID, a flag or a timestamp, under a `title` that says so."""
    return title in BOOKKEEPING_PATTERNS and bool(BOOKKEEPING_PATTERNS[title].fullmatch(cell.strip()))


def describe_column(title: str, titles: list[str]) -> str:
    """Name the column `title` of `titles`. A nonstandard title may be a secret, so it is not quoted."""
    if title in STANDARD_TITLES:
        return f'column "{title}"'
    return f"column {titles.index(title) + 1}"
