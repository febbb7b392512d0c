import json
from datetime import timedelta

import pytest
from django.core import checks
from django.core.exceptions import ImproperlyConfigured
from django.db import connections

from jobmaster import Priority
from jobmaster.conf.loading import import_callables, load


def test_everything_is_optional():
    settings = load({}, {})
    assert (settings.default_cluster, dict(settings.clusters)) == ("default", {"default": {}})
    assert (settings.worker.processes, settings.worker.claim_lease) == (4, timedelta(seconds=60))
    assert (settings.cron.enabled, settings.hub.enabled, settings.agent.is_job_type_allowed) == (True, False, None)


def test_variables_override_the_setting_as_people_type_them():
    settings = load(
        {"CLUSTERS": {"My-Cluster": {"RETENTION_TTL": "1d"}}, "WORKER": {"PROCESSES": 2}},
        {
            "JOBMASTER_CRON__ENABLED": " False ",
            "JOBMASTER_WORKER__PROCESSES": " 8",
            "JOBMASTER_WORKER__MAX_MEMORY_MB": "",
            "JOBMASTER_IMPORTS": "one.jobs, two.jobs",
            "JOBMASTER_CLUSTERS__MY_CLUSTER__RETENTION_TTL": "30D",
            "JOBMASTER_CLUSTERS__MY_CLUSTER__DISABLED_PRIORITIES": "VeryLow, critical",
            "JOBMASTER_CLUSTERS__DEFAULT__TIME_ZONE": "europe/berlin",
            "JOBMASTER_HUB__TOKENS__PRIMARY": "$ecret\n",
        },
    )
    assert (settings.cron.enabled, settings.worker.processes, settings.worker.max_memory_mb) == (False, 8, None)
    assert (settings.imports, settings.hub.tokens.primary) == (("one.jobs", "two.jobs"), "$ecret")
    assert settings.clusters == {
        "default": {"time_zone": "Europe/Berlin"},
        "My-Cluster": {"retention_ttl": timedelta(30), "disabled_priorities": (Priority.VERY_LOW, Priority.CRITICAL)},
    }
    assert "$ecret" not in repr(settings)


def test_what_kubernetes_injects_is_ignored():
    injected = [
        "JOBMASTER_PORT",
        "JOBMASTER_SERVICE_HOST",
        "JOBMASTER_WORKER_PORT_80_TCP",
        "JOBMASTER_HUB_SERVICE_PORT",
    ]
    assert load({}, dict.fromkeys(injected, "tcp://127.0.0.1:80")) == load({}, {})


def test_the_whole_setting_can_come_from_json():
    settings = load(json.loads('{"MIDDLEWARE": ["operator.call"], "WORKER": {"POLL_INTERVAL": 0.5}}'), {})
    import_callables(settings)
    assert settings.middleware[0](lambda: "called") == "called"


@pytest.mark.parametrize(
    ("raw", "message"),
    [
        ([], "JOBMASTER: must be a dict"),
        ({"WORKERS": {}}, "JOBMASTER['WORKERS']: unknown key; did you mean 'WORKER'?"),
        ({"WORKER": {"processes": 1}}, "['WORKER']['processes']: unknown key; did you mean 'PROCESSES'?"),
        ({"WORKER": {"PROCESSES": 0}}, "['PROCESSES']: must be a whole number from 1"),
        ({"WORKER": {"POLL_INTERVAL": "99ms"}}, "['POLL_INTERVAL']: must be at least 100ms"),
        ({"WORKER": {"HEARTBEAT_INTERVAL": "60s"}}, "['HEARTBEAT_INTERVAL']: must be below CLAIM_LEASE"),
        ({"WORKER": {"POLL_INTERVAL": "6s"}}, "['MISFIRE_GRACE']: must be at least WORKER.POLL_INTERVAL"),
        ({"CRON": {"MAX_CATCH_UP": 1001}}, "['MAX_CATCH_UP']: must be a whole number from 0 to 1000"),
        ({"CRON": {"ENABLED": "flase"}}, "['ENABLED']: must be true or false"),
        ({"MIDDLEWARE": ["no.such.thing"]}, "['MIDDLEWARE']: cannot import 'no.such.thing'"),
        ({"DEFAULT_CLUSTER": "eu", "CLUSTERS": {"us": {}}}, "['DEFAULT_CLUSTER']: 'eu' is not in CLUSTERS"),
        ({"CLUSTERS": {"default": {"DATABASE": "nope"}}}, "['DATABASE']: 'nope' is not an alias"),
    ],
)
def test_a_mistake_is_refused_by_its_key(raw, message):
    with pytest.raises(ImproperlyConfigured) as refusal:
        import_callables(load(raw, {}))
    assert message in str(refusal.value)


@pytest.mark.parametrize(
    "variable", ["JOBMASTER_CRON__ENABLED", "JOBMASTER_CRON__ENABLD", "JOBMASTER_CLUSTERS__NOPE__RETENTION_TTL"]
)
def test_a_mistake_in_a_variable_names_the_variable(variable):
    with pytest.raises(ImproperlyConfigured, match=variable):
        load({}, {variable: "maybe"})


def test_django_does_not_start_on_a_mistake_even_without_checks(processes):
    shell = processes.start("shell", "-c", "print('started')", env={"JOBMASTER_WORKER__CLAIM_LEASE": "1s"})
    assert shell.finish() != 0
    assert "ImproperlyConfigured: JOBMASTER['WORKER']['HEARTBEAT_INTERVAL']" in shell.output


def test_naive_time_and_other_databases_are_check_errors(settings, monkeypatch):
    def ours():
        return [message.id for message in checks.run_checks(databases=[]) if message.id.startswith("jobmaster")]

    assert ours() == []
    settings.USE_TZ = False
    monkeypatch.setattr(connections["default"], "vendor", "mysql")
    assert ours() == ["jobmaster.E001", "jobmaster.E002"]
