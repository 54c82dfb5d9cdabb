"""The secrets in a storage URL: taking them out, and keeping them out of any text.

People do not always escape a password, so it is taken to reach as far as it can.
"""

import re
from urllib.parse import unquote

PASSWORD_NAME = r"(?:password|passwd|pwd)"
SECRET_NAME = rf"\w*(?:{PASSWORD_NAME}|secret|token|scram_\w+_key)"
_ANY = re.IGNORECASE | re.DOTALL
_IN_QUERY = re.compile(rf"(?<=[?&;])({SECRET_NAME})=(.*?)(?:&(?=\w+=)|&?\Z)", _ANY)
# After the user's name, also where the scheme is mistyped or missing, and up to the last "@".
_USER = r"://[^:/]*|postgres[\w+]*(?::/|//)[^:/]+|(?<![^=,\[])[\w.-]+(?=:[^/\\].*@[\w.:-]*/)"
_IN_AUTHORITY = re.compile(rf"({_USER}):(.*)@", _ANY)
_AS_KEYWORD = re.compile(rf"({PASSWORD_NAME}\s*=\s*).+", _ANY)  # As in "host=db password=x".
_AUTHORITY_IN_TEXT = re.compile(r"(://[^/:\s]*:)(?:\S*|[^@\n]*)(@)")
_KEYWORD_IN_TEXT = re.compile(rf"\b({SECRET_NAME}=)(?:(?!&\w+=)\S)*", re.IGNORECASE)


def split_secrets(url: str) -> tuple[str, dict[str, str]]:
    """The URL without its secrets, and those by their name in a connection's options."""
    if url.startswith("sqlite"):
        return url, {}
    secrets = {key.lower(): unquote(value) for key, value in _IN_QUERY.findall(url)}
    if secrets:
        url = _IN_QUERY.sub("", url).rstrip("?&")
    if match := _IN_AUTHORITY.search(url):
        url = _IN_AUTHORITY.sub(r"\1@", url)
        secrets.setdefault("password", unquote(match[2]))
    return url, secrets


def without_secrets(argument: str) -> str:
    """One argument of a command as it may be shown, whether or not it is a valid URL."""
    return _AS_KEYWORD.sub(r"\1***", split_secrets(argument)[0])


def holds_secret(argument: str) -> bool:
    url, secrets = split_secrets(argument)
    return any(secrets.values()) or bool(_AS_KEYWORD.search(url))


def hide_passwords(text: str) -> str:
    """A message without the secrets of any URL in it."""
    return _KEYWORD_IN_TEXT.sub(r"\1***", _AUTHORITY_IN_TEXT.sub(r"\1***\2", text))
