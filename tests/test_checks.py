import sys

import pytest
from django.core import checks

from jobmaster.models import Cluster
from jobmaster.store.cluster import clusters
from tests.support.processes import ROOT


def ours(**options):
    found = checks.run_checks(**{"databases": []} | options)
    return [f"{message.id} {message.msg}" for message in found if message.id.startswith("jobmaster")]


def test_psycopg2_beside_psycopg_is_a_warning(tmp_path, monkeypatch):
    assert ours() == []
    (tmp_path / "psycopg2.py").touch()
    monkeypatch.syspath_prepend(tmp_path)
    (warning,) = ours()
    assert warning.startswith("jobmaster.W001 psycopg2 is installed")
    assert "psycopg2" not in sys.modules


def test_the_readme_warns_of_the_change_from_psycopg2():
    readme = (ROOT / "README.md").read_text()
    assert [word for word in ("psycopg2", "IN %s", "execute_values", "copy_expert") if word not in readme] == []


def test_the_deploy_check_names_each_cluster_that_keeps_jobs_for_ever(configure):
    configure(CLUSTERS={"default": {"RETENTION_TTL": "30d"}, "eu": {}, "history": {"MODE": "archived"}})
    assert ours() == []
    (warning,) = ours(include_deployment_checks=True)
    assert warning.startswith("jobmaster.W002 The cluster 'eu' has no retention")


@pytest.mark.django_db
def test_given_a_database_the_deploy_check_sees_what_the_admin_has_set():
    Cluster.objects.update_or_create(name="default", defaults={"retention_ttl": "30d"})
    Cluster.objects.create(name="added")
    clusters.forget()
    (warning,) = ours(include_deployment_checks=True, databases=["default"])
    assert "'added'" in warning
