"""The secrets in a storage URL: taking them out, and keeping them out of any text."""

import re
from urllib.parse import unquote

_SECRET_KEY = r"\w*(?:password|passwd|pwd|secret|token|scram_\w+_key)"
_IN_QUERY = re.compile(rf"(?<=[?&;])({_SECRET_KEY})=([^&]*)&?", re.IGNORECASE)
# Up to the last "@": people do not always escape the one in their password.
_IN_AUTHORITY = re.compile(r"(://[^:/]*):(.*)@", re.DOTALL)
_AUTHORITY_IN_TEXT = re.compile(r"(://[^/:\s]*:)(?:\S*|[^@\n]*)(@)")
_KEYWORD_IN_TEXT = re.compile(rf"\b({_SECRET_KEY}=)[^&;\s]*", re.IGNORECASE)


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


def hide_passwords(text: str, *, of_url: str = "") -> str:
    """The text without the secrets of any URL in it, nor any piece of those in ``of_url``."""
    for secret in split_secrets(of_url)[1].values():
        # With an unescaped "@" in it, a password's tail is taken for the host, and named in errors.
        for piece in filter(None, (secret, *secret.split("@"))):
            text = text.replace(piece, "***")
    return _KEYWORD_IN_TEXT.sub(r"\1***", _AUTHORITY_IN_TEXT.sub(r"\1***\2", text))
