"""One file a measure, found by its name. It has:

- a docstring, whose first line is its heading;
- run(bench), which takes one round and returns {label: figure};
- UNIT, TARGETS and, if one round is all that is affordable, ROUNDS = 1.

`with bench.site() as site` gives a migrated jobmaster database. In it, `site.call(function)` runs a function of the
measure's own file with Django set up, `site.manage(...)` runs a command, and `with site.workers()` keeps a worker
running. Such a function imports models and jobs in its body, since the file is also imported without Django.
cloning.clone_job() makes big tables, and JOBMASTER.with_settings() adds apps and settings.
"""
