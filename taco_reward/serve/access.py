# SPDX-License-Identifier: Apache-2.0
"""Who may use the server: whoever has the key or, without a key, programs on this machine."""

import hmac
import ipaddress
import os
import re

from starlette.datastructures import Headers

from taco_reward.errors import ConfigError
from taco_reward.serve.refusal import Refusal

KEY_VARIABLE = "TACO_API_KEY"


def key_for(host: str) -> str | None:
    """The key that a server on `host` asks for. It is no argument, since any user can read a command line."""
    key = os.environ.get(KEY_VARIABLE, "").strip()
    if key and not re.fullmatch(r"[!-~]+", key):
        raise ConfigError(f"{KEY_VARIABLE} could not be sent in a header. Use printable ASCII without spaces.")
    if not (key or _is_loopback(host)):
        raise ConfigError(
            f"--host {host!r} lets other machines run code in the sandbox, so it needs an API key. "
            f"Run `export {KEY_VARIABLE}=$(openssl rand -hex 24)` first, or leave --host out."
        )
    return key or None


def check_access(headers: Headers, key: str | None) -> None:
    if key:
        scheme, _, given = headers.get("authorization", "").partition(" ")
        if not (scheme.lower() == "bearer" and hmac.compare_digest(given.strip().encode(), key.encode())):
            raise Refusal(
                f"The API key is missing or wrong. Send the server's {KEY_VARIABLE}.", 401, code="invalid_api_key"
            )
        return
    # A browser names the page's origin in each POST. A page that points its own domain at this machine
    # (DNS rebinding) still sends that domain as the host.
    host = re.sub(r":\d+\Z", "", headers.get("host", "")).strip("[]")
    if "origin" in headers or not _is_loopback(host):
        raise Refusal(
            "Without an API key, this server answers no web page, and no host name but localhost. "
            f"Start it with {KEY_VARIABLE} set.",
            403,
        )


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"
