"""10,000 schedules that skip what is late fall due at once, with one coordinator. Until the last is committed."""

import time

from tests.benchmarks.measures.idle_schedules import add_schedules
from tests.benchmarks.targets import Target

UNIT = ""
TARGETS = [Target("last fired, s", "at most", 5), Target("not fired", "at most", 0)]


def run(bench):
    count = bench.scaled(10_000)
    with bench.site() as site:
        site.call(add_schedules, count=count, cron="0 0 29 2 *", misfire="skip")
        site.sql("VACUUM ANALYZE")
        # It coordinates, and serves no lane that has work.
        with site.workers("--lane", "default"):
            site.warm_up()
            instant = site.sql("SELECT now() + interval '3 seconds'")
            site.sql("UPDATE jobmaster_schedule SET next_run_at = %s", [instant])
            time.sleep(8)
            while site.sql("SELECT count(*) FROM jobmaster_schedule WHERE next_run_at = %s", [instant]):
                time.sleep(1)
        occurrences = "FROM jobmaster_job WHERE scheduled_for IS NOT NULL AND status = 'queued'"
        last = site.sql(f"SELECT max(pg_xact_commit_timestamp(xmin)) {occurrences}")
        fired = site.sql(f"SELECT count(DISTINCT schedule_id) {occurrences}")
        return {"last fired, s": (last - instant).total_seconds(), "not fired": count - fired}
