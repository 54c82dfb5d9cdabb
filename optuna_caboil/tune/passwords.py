"""Keep a database password out of everything that is printed or saved."""

import os
import re
from urllib.parse import unquote

_IN_QUERY = re.compile(r"(?<=[?&])password=([^&]*)&?")
# Up to the last "@": people do not always escape the one in their password.
_IN_AUTHORITY = re.compile(r"(://[^:/]*):(.*)@", re.DOTALL)


def split_password(url: str) -> tuple[str, str | None]:
    """The URL without its password, and the password if it had one."""
    if url.startswith("sqlite"):
        return url, None
    password = None
    if match := _IN_QUERY.search(url):
        url, password = _IN_QUERY.sub("", url).rstrip("?&"), unquote(match[1])
    if match := _IN_AUTHORITY.search(url):
        url, password = _IN_AUTHORITY.sub(r"\1@", url), password or unquote(match[2])
    return url, password


def move_password_to_environment(url: str) -> str:
    """The URL without its password, which goes to where PostgreSQL's drivers look for one.

    Workers and the jobs of a sweep inherit the environment, which nothing writes down.
    """
    url, password = split_password(url)
    if password:
        os.environ["PGPASSWORD"] = password
    return url
