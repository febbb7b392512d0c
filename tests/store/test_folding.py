from datetime import UTC, datetime, timedelta

from jobmaster.store.cluster import clusters, folding, tallies


def test_a_crowd_of_tallies_of_one_job_each_adds_up_minute_by_minute(db):
    cluster, start = clusters.get(), datetime(2030, 1, 1, tzinfo=UTC)
    for number in range(480):
        alike = {
            (cluster.name, "a", "succeeded"): [(number % 2 * 2000, 0.25)],
            (cluster.name, "a", "skipped"): [None],
        }
        tallies.record(cluster.database, start + timedelta(seconds=number / 4), alike)
    while folding.fold(cluster):
        pass
    assert not folding.rows(cluster, folding.FRESH)
    minutes = folding.rows(cluster, folding.MINUTE)
    assert sorted((row.at.minute, row.outcome, row.count) for row in minutes) == [
        (minute, outcome, 240) for minute in (0, 1) for outcome in ("skipped", "succeeded")
    ]
    total = folding.rows(cluster, folding.ALL_TIME).get(outcome="succeeded")
    assert (total.run_seconds, total.longest_run, total.wait_seconds, total.longest_wait) == (480_000, 2000, 120, 0.25)
    assert (total.run_histogram, total.wait_histogram) == ([240, *[0] * 9, 240], [0, 0, 0, 480, *[0] * 7])
