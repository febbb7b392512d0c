"""A storm and its audit, in words."""

from collections import Counter

_SHOWN_FOR_EACH_CHECK = 4


def summary(evidence):
    def counted(items):
        return ", ".join(f"{number} {item}" for item, number in Counter(items).most_common()) or "none"

    storm, runs = evidence.storm, [run for runs in evidence.runs.values() for run in runs]
    rolled_back = sum(not any(time.is_committed for time in times) for times in evidence.enqueued.values())
    return "\n".join(
        [
            f"Seed {storm.seed}: {len(evidence.jobs)} jobs, {rolled_back} rolled back, {len(storm.faults)} faults.",
            f"The faults lasted {storm.faults[-1].ended - storm.began:.0f} s, and the calm "
            f"{(evidence.ended_at - storm.calm_since).total_seconds():.0f} s.",
            f"Jobs: {counted(row.status for row in evidence.rows)}.",
            f"Clusters: {counted(row.cluster for row in evidence.rows)}.",
            f"Celery's jobs: {counted(row.status for row in evidence.task_rows)}.",
            f"Runs: {counted(run.how for run in runs)}.",
            f"Failed attempts: {counted(kind for row in evidence.rows for _, kind in row.failures)}.",
            f"Faults: {counted(fault.kind for fault in storm.faults)}.",
        ]
    )


def failure(evidence, findings):
    """The first findings of each check, and a timeline of the faults and of those jobs' runs."""
    storm, seen, lines = evidence.storm, Counter(), []
    timeline = [
        (fault.began, f"{fault.kind}: {fault.strike.victim}, for {fault.ended - fault.began:.1f} s")
        for fault in storm.faults
    ]
    for check, pk, cause in findings:
        seen[check] += 1
        if seen[check] <= _SHOWN_FOR_EACH_CHECK:
            lines.append(f"{check}: {f'job {pk} ' if pk else ''}{cause}")
            lines += [f"    {evidence.jobs[pk]}"] if pk in evidence.jobs else []
            timeline += [(time.written_at, f"    job {pk} enqueued") for time in evidence.enqueued.get(pk, [])]
            for run in evidence.runs_of(pk):
                ending = f"{run.how} after {run.last_seen - run.began:.2f} s"
                where = f"worker {run.worker}, runner {run.runner}"
                timeline.append((run.began, f"    job {pk} attempt {run.attempt} on {where}: {ending}"))
    return "\n".join(
        [
            f"The audit failed with seed {storm.seed}: {dict(seen)}. The ledger and the logs are in {storm.folder}.",
            *lines,
            "Timeline:",
            *(f"{at - storm.began:8.2f} {what}" for at, what in sorted(set(timeline))),
        ]
    )
