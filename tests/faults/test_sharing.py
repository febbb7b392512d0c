"""Crowds of shared jobs with no other fault, so that nothing but a culprit can excuse a repeat."""

import pytest

from tests.faults import report
from tests.faults.audit import audit
from tests.faults.evidence import Evidence
from tests.faults.sharing import CULPRITS, blocks
from tests.faults.storm import Storm
from tests.faults.test_storm import failed_checks, site  # noqa: F401
from tests.support.waiting import wait_for

pytestmark = [pytest.mark.postgresql, pytest.mark.direct, pytest.mark.slow]
CAST = ("only worker", "only producer")


def wait_for_every_culprit(site):  # noqa: F811
    names = "SELECT count(DISTINCT name) FROM jobmaster_job WHERE name = ANY(%s)"
    wait_for(lambda: site.total(names, [[one.name for one in CULPRITS]]) == len(CULPRITS), patience=180)


def test_each_kind_of_culprit_pays_alone(site, tmp_path):  # noqa: F811
    with Storm(site, tmp_path, seed=10, kinds=["crowd"], cast=CAST) as storm:
        wait_for_every_culprit(site)
        storm.calm()
        evidence = Evidence(storm)
        findings = audit(evidence)
    assert not findings, report.failure(evidence, findings)
    assert sum(["1", "interrupted"] in row.failures for row in evidence.rows) > 200


def test_the_audit_fails_if_neighbours_are_blamed_and_their_lines_are_mixed(site, tmp_path):  # noqa: F811
    with Storm(site, tmp_path, seed=11, kinds=["crowd"], cast=CAST, disabled="telling neighbours apart") as storm:
        wait_for(lambda: site.total("SELECT count(*) FROM jobmaster_failure WHERE kind = 'crashed'") > 2, patience=180)
        assert dict(failed_checks(storm)).keys() >= {
            "only_culprits_spend_retries",
            "repeats_of_neighbours_are_explained",
            "nothing_lands_on_another_job",
        }


def test_the_audit_fails_if_a_silent_culprit_is_killed_late(site, tmp_path):  # noqa: F811
    with Storm(site, tmp_path, seed=10, kinds=["crowd"], cast=CAST, disabled="killing in time") as storm:
        killed = """
            SELECT count(*) FROM jobmaster_failure AS failure JOIN jobmaster_job AS job ON job.id = job_id
            WHERE name = %s AND failure.finished_at - failure.started_at > interval '3.5 s'
        """
        wait_for(lambda: site.total(killed, [blocks.name]), patience=180)
        storm.calm()
        evidence = Evidence(storm)
        late = [finding for finding in audit(evidence) if finding.check == "culprits_stopped_in_time"]
    causes = [finding.cause for finding in late if evidence.jobs[finding.job].name == blocks.name]
    assert {cause.rsplit(" ", 2)[0] for cause in causes} == {"was still running after", "had no outcome until"}
