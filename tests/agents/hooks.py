"""Callables that the tests name in HUB and AGENT."""

import os
from pathlib import Path


def lets_in(request):
    return (Path(os.environ["LAB_FOLDER"]) / "door").exists()


def token_from_file():
    token = (Path(os.environ["LAB_FOLDER"]) / "token").read_text()
    if token.startswith("!"):
        raise RuntimeError(f"the vault refused {token}")
    return token


def has_our_certificate(request):
    return request.is_secure() and request.headers.get("X-Client-Name") == "north"
