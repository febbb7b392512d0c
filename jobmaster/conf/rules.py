"""The rules that relate one setting to another. Those between clusters hold for rows too."""

from collections.abc import Iterator, Mapping
from ipaddress import ip_address
from urllib.parse import urlsplit

from django.conf import settings as django_settings

from jobmaster.conf.sections import ClusterSettings, Settings


def broken_rules(settings: Settings) -> Iterator[tuple[tuple[str, ...], str]]:
    """The key and the cause of each broken rule."""
    if settings.worker.heartbeat_interval >= settings.worker.claim_lease:
        yield ("WORKER", "HEARTBEAT_INTERVAL"), "must be below CLAIM_LEASE, or the lease ends before it is renewed"
    if settings.cron.misfire_grace < settings.worker.poll_interval:
        yield ("CRON", "MISFIRE_GRACE"), "must be at least WORKER.POLL_INTERVAL, or runs on time count as missed"
    hub = settings.hub
    if hub.enabled and not (hub.tokens.primary or hub.tokens.secondary or hub.authorization_policy):
        yield ("HUB", "ENABLED"), "a hub needs TOKENS, an AUTHORIZATION_POLICY, or both"
    if settings.agent.token and settings.agent.token_provider:
        yield ("AGENT", "TOKEN"), "give TOKEN or TOKEN_PROVIDER, not both"
    if settings.agent.hub_url and (cause := _unfit_hub_url(settings.agent.hub_url)):
        yield ("AGENT", "HUB_URL"), cause
    if len(settings.agent.client_cert or ()) > 2:
        yield ("AGENT", "CLIENT_CERT"), "must be one file, or a certificate's and its key's"
    clusters = {name: ClusterSettings(**keys) for name, keys in settings.clusters.items()}
    for name, cluster in clusters.items():
        if cluster.database is not None and cluster.database not in django_settings.DATABASES:
            yield ("CLUSTERS", name, "DATABASE"), f"{cluster.database!r} is not an alias in DATABASES"
    for name, field, cause in broken_cluster_rules(clusters):
        yield ("CLUSTERS", name, field.upper()), cause


def _unfit_hub_url(text: str) -> str | None:
    """The cause does not quote it, in case it holds a password."""
    try:
        url = urlsplit(text)
        is_whole = url.scheme in ("http", "https") and url.hostname and url.port != 0 and text.isprintable()
    except ValueError:
        is_whole = False
    if not is_whole:
        return "must be a URL such as https://hub.example.com/jobmaster/agents/"
    if "@" in url.netloc or "?" in text or "#" in text:
        return "must have no user, password, query or fragment; a token goes in TOKEN"
    if url.scheme == "http" and not _is_loopback(str(url.hostname)):
        return "must be https, or the token would travel in the clear; plain http is only for loopback"
    return None


def _is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def broken_cluster_rules(clusters: Mapping[str, ClusterSettings]) -> Iterator[tuple[str, str, str]]:
    """The cluster, the field and the cause of each broken rule."""
    for name, cluster in clusters.items():
        if cluster.migrate_to:
            target = clusters.get(cluster.migrate_to)
            if cluster.mode == "archived":
                yield name, "migrate_to", "an archived cluster cannot migrate"
            elif target is None:
                yield name, "migrate_to", f"there is no cluster {cluster.migrate_to!r}"
            elif target.mode != "active" or target.migrate_to:
                # A target that is not migrating itself also rules out cycles.
                yield name, "migrate_to", f"{cluster.migrate_to!r} must be active: neither archived nor migrating"
        if cluster.archive_to:
            target = clusters.get(cluster.archive_to)
            if target is None:
                yield name, "archive_to", f"there is no cluster {cluster.archive_to!r}"
            elif target.mode != "archived":
                yield name, "archive_to", f"{cluster.archive_to!r} must be an archived cluster"
            elif _archives_in_a_cycle(name, clusters):
                yield name, "archive_to", "the archives form a cycle"


def _archives_in_a_cycle(start: str, clusters: Mapping[str, ClusterSettings]) -> bool:
    name: str | None = start
    for _ in clusters:
        name = clusters[name].archive_to if name and name in clusters else None
        if name == start:
            return True
    return False
