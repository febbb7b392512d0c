"""An agent's calls to its hub. Its token and its secret go to HUB_URL and nowhere else: no redirect, log or error."""

import logging
import re
import secrets
import ssl
import urllib.request
from contextlib import suppress
from http import HTTPStatus
from typing import Any, NoReturn, TypeVar

import httpx
from django.core.exceptions import ImproperlyConfigured

from jobmaster.agents.protocol import messages
from jobmaster.agents.protocol.messages import Refusal
from jobmaster.agents.protocol.wire import InvalidMessage, checked, decode, encode
from jobmaster.conf.loading import misconfigured
from jobmaster.conf.sections import AgentSettings
from jobmaster.exceptions import JobMasterError

_PATIENCE = 10.0
# Beside the parameters of its requests, which MAX_MESSAGE_BYTES bounds, a hub sends only their small envelopes.
_ENVELOPE_BYTES = 64 * 1024
_FITS_A_HEADER = re.compile("[ -~]+")

_TLS_ADVICE = {
    "CERTIFICATE_VERIFY_FAILED": "The hub's certificate must be for its host, from an authority in CA_BUNDLE.",
    "ALERT_CERTIFICATE_REQUIRED": "The hub wants a client certificate. Set CLIENT_CERT.",
    "ALERT_(UNKNOWN_CA|BAD_CERTIFICATE|CERTIFICATE_)": "The hub does not accept the agent's CLIENT_CERT.",
}

_Terms = TypeVar("_Terms", bound=messages.Terms)


class LinkError(JobMasterError):
    """The call did not reach the hub, or its response did not come back."""


class Link:
    def __init__(self, settings: AgentSettings) -> None:
        self._settings = settings
        self.url = str(settings.hub_url).rstrip("/") + "/"
        # The hub's terms, once it has told them.
        self.heartbeat_seconds = 15.0
        self.max_message_bytes = 4 * 1024 * 1024
        self._headers = {
            "Content-Type": "application/json",
            messages.VERSION_HEADER: messages.VERSION,
            messages.SECRET_HEADER: secrets.token_urlsafe(messages.SHORTEST_SECRET),
        }
        # A proxy from the environment would be sent plain HTTP as it is, token and all.
        self._may_use_proxy = httpx.URL(self.url).scheme == "https"
        self._client = self._new_client()
        # It would log every poll.
        logging.getLogger("httpx").setLevel(logging.WARNING)

    def _new_client(self) -> httpx.Client:
        tls = _tls(self._settings)
        try:
            return httpx.Client(
                headers=self._headers, verify=tls, trust_env=self._may_use_proxy, follow_redirects=False
            )
        except (ValueError, ImportError, httpx.InvalidURL):
            # The client's own complaint may quote the proxy's password.
            raise ImproperlyConfigured(
                "A proxy in HTTPS_PROXY, HTTP_PROXY or ALL_PROXY, or a host in NO_PROXY, cannot be used. A proxy is "
                "written http://host:port or https://host:port, and socks5:// needs: pip install 'httpx[socks]'"
            ) from None

    def _read_certificates_again(self) -> None:
        """They may have been renewed. If they are just being written, the next failure tries again."""
        with suppress(ImproperlyConfigured):
            self._client = self._new_client()

    def _advice(self, error: httpx.HTTPError) -> str:
        for sign, advice in _TLS_ADVICE.items():
            if re.search(sign, str(error)):
                return f". {advice}"
        has_proxy = self._may_use_proxy and {"https", "all"} & urllib.request.getproxies().keys()
        is_proxied = has_proxy and not urllib.request.proxy_bypass(httpx.URL(self.url).host)
        return " (by way of the proxy in HTTPS_PROXY or ALL_PROXY)" if is_proxied else ""

    def call(self, endpoint: str, message: object, patience: float = _PATIENCE) -> Any:
        body = encode(message).encode()
        if len(body) > self.max_message_bytes:
            raise Refusal(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, f"MAX_MESSAGE_BYTES is {self.max_message_bytes}.")
        try:
            with self._client.stream(
                "POST", self.url + endpoint, content=body, headers=self._authorization(), timeout=patience
            ) as response:
                content = self._read(response)
        except httpx.HTTPError as error:
            self._read_certificates_again()
            raise LinkError(f"{type(error).__name__}: {error}{self._advice(error)}") from None
        version = response.headers.get(messages.VERSION_HEADER)
        if version is None or response.status_code == HTTPStatus.FORBIDDEN:
            # A proxy, or the hub's policy, may refuse a certificate with an answer of its own.
            self._read_certificates_again()
        if version not in (None, messages.VERSION):
            mismatch = f"The hub speaks protocol version {version!r:.20}, and this agent {messages.VERSION}."
            raise LinkError(f"{mismatch} Upgrade the older one.")
        if response.status_code != HTTPStatus.OK or version is None:
            raise Refusal(response.status_code, f"{response.status_code}: {_cause(response, content)}")
        return decode(content)

    def call_for_terms(self, endpoint: str, message: object, kind: type[_Terms]) -> _Terms:
        response = checked(kind, self.call(endpoint, message))
        self.heartbeat_seconds, self.max_message_bytes = response["heartbeat_seconds"], response["max_message_bytes"]
        return response

    def _read(self, response: httpx.Response) -> bytes:
        content = bytearray()
        for chunk in response.iter_bytes():
            content += chunk
            if len(content) > self.max_message_bytes + _ENVELOPE_BYTES:
                raise LinkError("The response is larger than the hub's own MAX_MESSAGE_BYTES.")
        return bytes(content)

    def _authorization(self) -> dict[str, str]:
        token: object = self._settings.token
        if self._settings.token_provider:
            try:
                token = self._settings.token_provider()
            except Exception as error:
                # Its text may hold a credential.
                raise LinkError(f"TOKEN_PROVIDER raised {type(error).__name__}.") from None
        elif token is None:
            return {}
        # The HTTP client's own complaint would quote it.
        if not isinstance(token, str) or not _FITS_A_HEADER.fullmatch(token.strip()):
            raise LinkError("The token must be one line of printable ASCII.")
        return {"Authorization": f"Bearer {token.strip()}"}


def _cause(response: httpx.Response, content: bytes) -> str:
    with suppress(InvalidMessage):
        return checked(messages.Error, decode(content))["error"][:500]
    if HTTPStatus.MULTIPLE_CHOICES <= response.status_code < HTTPStatus.BAD_REQUEST:
        return "A redirect, which is never followed. HUB_URL must be the hub's final address."
    if response.status_code in (HTTPStatus.OK, HTTPStatus.NOT_FOUND):
        return "No hub is there. HUB_URL must be its agents/ URL, and its HUB['ENABLED'] true."
    return response.reason_phrase


def _refuse_passphrase() -> NoReturn:
    """OpenSSL would ask for it at the terminal, and wait."""
    raise misconfigured(("AGENT", "CLIENT_CERT"), "its key has a passphrase. Give a key without one")


def _tls(settings: AgentSettings) -> ssl.SSLContext:
    key = "CA_BUNDLE"
    try:
        bundle = settings.ca_bundle
        context = ssl.create_default_context(cafile=bundle) if bundle else httpx.create_ssl_context()
        key = "CLIENT_CERT"
        if settings.client_cert:
            certificate, *private_key = settings.client_cert
            context.load_cert_chain(certificate, private_key[0] if private_key else None, _refuse_passphrase)
    except OSError as error:
        raise misconfigured(("AGENT", key), f"cannot be loaded: {error}") from None
    return context
