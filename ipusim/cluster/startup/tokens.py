"""Ray's token: where this user keeps it, and what to say when a cluster refuses it."""

import os
import secrets
from pathlib import Path

from ipusim.errors import InputError, RunError


def user_token_file() -> Path:
    """Where Ray's own tools look for this user's token, unless RAY_AUTH_TOKEN holds it."""
    named = os.environ.get("RAY_AUTH_TOKEN_PATH")
    return Path(named).absolute() if named else Path.home() / ".ray" / "auth_token"


def user_token() -> str:
    """This user's token, which is empty if there is none."""
    try:
        token = os.environ.get("RAY_AUTH_TOKEN") or user_token_file().read_text(encoding="utf-8-sig")
    except (OSError, UnicodeDecodeError):
        return ""
    return token.strip()


def token_settings(fallback: Path) -> dict[str, str]:
    """The variables under which Ray demands a token: the one that the environment names, or else that in `fallback`.

    A missing file is made. The mode is always set, because Ray before 2.61 is by default open to every local user.
    """
    settings = {"RAY_AUTH_MODE": "token"}
    if os.environ.get("RAY_AUTH_TOKEN"):
        return settings
    path = user_token_file() if os.environ.get("RAY_AUTH_TOKEN_PATH") else fallback
    try:
        if not path.exists() or not path.read_bytes().strip():
            path.parent.mkdir(mode=0o700, exist_ok=True)
            path.touch(mode=0o600)
            path.write_text(secrets.token_hex(32))
    except OSError as error:
        raise InputError(
            f"Cannot keep Ray's token in {path}: {error.strerror}. Set RAY_AUTH_TOKEN_PATH to a file you can write."
        ) from None
    return settings | {"RAY_AUTH_TOKEN_PATH": str(path)}


def login_hint(token_file: str | Path) -> str:
    return f"To log in, paste the token into the dashboard's prompt. It is in {_token_source(token_file)}"


def token_refused(address: str) -> RunError:
    return RunError(
        f"The Ray cluster at {address} needs its token, and {_token_source(user_token_file())} does not hold it. "
        "Copy the token from the head node, and set RAY_AUTH_TOKEN_PATH to that file or RAY_AUTH_TOKEN to its text."
    )


def _token_source(token_file: str | Path) -> str:
    return "$RAY_AUTH_TOKEN" if os.environ.get("RAY_AUTH_TOKEN") else str(token_file)
