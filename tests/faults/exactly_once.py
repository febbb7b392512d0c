"""The audit's checks of atomic jobs and of jobs with steps, which are in `exactly_once_jobs`."""

from collections import Counter, defaultdict

from tests.faults.site import ALIASES

ITEMS, PAGES = 12, 4


def _steps(evidence):
    """For each job, its finished steps: the value of each, and how many databases have it."""
    query = "SELECT job_id::text, name, value FROM jobmaster_step WHERE finished_at IS NOT NULL"
    steps = defaultdict(lambda: defaultdict(list))
    for pk, name, value in evidence.storm.site.query(query, None, ALIASES):
        steps[pk][name].append(value.strip('"'))
    return steps


def _flows(evidence):
    return [row for row in evidence.rows if row.name.startswith("storm.flow.")]


def effects_are_exactly_once(evidence):
    """The one effect is that of the run whose result or step is stored. A callback runs only after its own commit."""
    steps, effects = _steps(evidence), defaultdict(list)
    for (text,) in evidence.storm.site.query("SELECT text FROM lab_note WHERE text LIKE 'effect %'"):
        _, _, pk, what, run = text.split()
        effects[pk].append((what, run))
    for row in evidence.rows:
        if row.name.startswith("storm.atomic."):
            expected = [("job", row.result["run"])] if row.status == "succeeded" else []
        else:
            expected = [(name, run) for name in ("book", "settle") for run in steps[row.id][name][:1]]
        if sorted(effects[row.id]) != expected:
            yield row.id, f"is {row.status}, and has {len(effects[row.id])} effects for {len(expected)} on record"
        for run in evidence.runs_of(row.id):
            if any(
                expected.count((what, run.name)) != count for what, count in Counter(run.said["called back"]).items()
            ):
                yield row.id, f"had a callback of its run {run.name}, which did not commit"


def successes_are_counted_once(evidence):
    # A row that is folded is counted again in each span.
    spans = "span IN (0, (SELECT max(span) FROM jobmaster_tally))"
    query = f"SELECT name, sum(count) FROM jobmaster_tally WHERE outcome = 'succeeded' AND {spans} GROUP BY name"
    counted = Counter()
    for name, count in evidence.storm.site.query(query, None, ALIASES):
        counted[name] += count
    for name, count in Counter(row.name for row in evidence.rows if row.status == "succeeded").items():
        if name.startswith("storm.atomic.") and counted[name] != count:
            yield None, f"{name} succeeded {count} times, and is counted {counted[name]} times"


def steps_are_kept_and_not_run_again(evidence):
    """A run that has gone past a step has seen it stored, so no run that begins later may call it."""
    steps = _steps(evidence)
    for row in _flows(evidence):
        runs, own = evidence.runs_of(row.id), steps[row.id]
        names = ("first", "nap", "approval", "items", *(() if row.name == "storm.flow.roaming" else ("book", "settle")))
        if row.status == "succeeded" and (wrong := [name for name in names if len(own[name]) != 1]):
            yield row.id, f"succeeded, and has not exactly one record of {wrong} in {row.cluster}"
        stored_by = next((run for run in runs if [run.name] == own["first"]), None)
        if own["first"] and not (stored_by and stored_by.said["step"]):
            yield row.id, "has a step that none of its runs has made"
        elif stored_by and any(run.said["step"] and run.began > stored_by.last_seen for run in runs):
            yield row.id, "ran a step again that was stored"


def no_signal_is_lost(evidence):
    """One that is lost leaves its job waiting for ever."""
    for row in _flows(evidence):
        if row.status != "succeeded" or row.result["approval"] != row.id:
            yield row.id, f"is {row.status} {row.blocked_on or ''}, without its own signal"


def loops_skip_nothing(evidence):
    for row in _flows(evidence):
        done = {item for run in evidence.runs_of(row.id) for item in run.said["item"]}
        if row.status == "succeeded" and done != set(range(ITEMS)):
            yield row.id, f"skipped the items {sorted(set(range(ITEMS)) - done)}"
        elif row.status == "succeeded" and row.result["sum"] != sum(range(ITEMS)):
            yield row.id, f"has a state that does not go with its cursor: {row.result['sum']}"


def joins_saw_all_of_one_fan_out(evidence):
    pages = defaultdict(list)
    for row in evidence.rows:
        if row.name == "storm.page":
            pages[row.book].append([row.id, row.status])
    for row in evidence.rows:
        if row.name.startswith("storm.book."):
            joined = row.result["joined"] if row.status == "succeeded" else []
            if len(joined) != PAGES or sorted(joined) != sorted(pages[row.id]):
                yield row.id, f"is {row.status}, enqueued {pages[row.id]}, and joined {joined}"


CHECKS = (
    effects_are_exactly_once,
    successes_are_counted_once,
    steps_are_kept_and_not_run_again,
    no_signal_is_lost,
    loops_skip_nothing,
    joins_saw_all_of_one_fan_out,
)
