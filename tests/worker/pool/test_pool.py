import errno
from collections import Counter

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from jobmaster.worker.pool.pool import TURN


def codes(site):
    return [trouble["code"] for trouble in site.troubles.current()]


def test_lanes_that_fit_under_the_cap_each_get_their_size(site):
    site = site(cap=8)
    site.enqueue("a"), site.enqueue("b", size=3)
    site.step()
    assert site.running == {"a": 4, "b": 3}


def test_lanes_share_the_cap_evenly_and_a_modest_one_leaves_its_rest(site):
    site = site(cap=7)
    site.enqueue("a"), site.enqueue("b"), site.enqueue("modest", count=1)
    site.step()
    assert site.running == {"a": 3, "b": 3, "modest": 1}


def test_a_lane_is_never_larger_than_the_cap(site):
    site = site(cap=2)
    site.enqueue("a", size=10)
    site.step()
    assert site.running == {"a": 2}


def test_an_idle_runner_serves_whichever_lane_has_work(site):
    site = site()
    for name in "abcdef":
        site.enqueue(name, count=2)
        site.step()
        assert site.running == {name: 2}
        site.finish()
    assert len(site.started) == 2


def test_mail_gets_a_runner_beyond_the_cap_and_its_share_when_exports_end(site):
    site = site(cap=4)
    site.enqueue("exports")
    site.step()
    site.enqueue("mail")
    site.step()
    assert site.running == {"exports": 4, "mail": 1}
    site.finish("exports")
    site.step()
    assert site.running == {"exports": 2, "mail": 2}
    site.step(2)
    assert len(site.alive) == 4


def test_a_lane_with_its_own_count_keeps_it_beside_the_cap(site):
    site = site(cap=1)
    for name in "abc":
        site.enqueue(name)
    site.enqueue("cron", size=3, is_capped=False)
    site.step()
    assert site.running == {"a": 1, "b": 1, "cron": 3}
    site.finish("cron")
    site.step(2 * TURN)
    assert site.running["cron"] == 3


def test_past_twice_the_cap_lanes_take_turns_in_order(site):
    site = site(cap=1)
    for name in "abcdef":
        site.enqueue(name)
    site.step()
    assert [lane.lane for lane in site.pool.waiting] == list("cdef")
    turns = []
    for _ in range(4):
        turns.append("".join(sorted(site.running)))
        site.step(2 * TURN)
        site.finish()
        site.step()
    assert turns == ["ab", "cd", "ef", "ab"]
    assert (len(site.started), site.handed_back) == (2, [])


def test_a_lane_keeps_its_runner_within_its_turn(site):
    site = site(cap=1)
    for name in "abc":
        site.enqueue(name)
    site.step()
    site.finish()
    site.step(TURN / 2)
    assert site.running == {"a": 1, "b": 1}


def test_lanes_that_wait_or_are_idle_are_not_looked_at(site):
    def questions_in_a_step(lanes):
        crowded = site(cap=2)
        for number in range(lanes):
            crowded.enqueue(f"busy {number}")
            crowded.enqueue(f"idle {number}", count=0)
        crowded.step()
        crowded.questions = 0
        crowded.step()
        return crowded.questions

    assert questions_in_a_step(500) == questions_in_a_step(5) > 0


def test_idle_runners_end_after_a_while_down_to_the_warm_ones(site):
    site = site()
    site.pool.runners.keep_warm(2, site.enqueue("a", count=4))
    site.step()
    site.finish()
    site.step(59)
    assert len(site.alive) == 4
    site.step(2)
    assert len(site.alive) == 2


@pytest.mark.parametrize(("number", "code"), [(errno.EMFILE, "out_of_descriptors"), (errno.EAGAIN, "out_of_processes")])
def test_when_no_runner_can_be_started_lanes_take_turns_on_those_there_are(site, number, code):
    site = site()
    site.enqueue("a", size=1)
    site.step()
    site.spawn_error = OSError(number, "no more")
    site.enqueue("b", size=1)
    site.step()
    assert (site.running, codes(site)) == ({"a": 1}, [code])
    assert [claim.lane for claim in site.handed_back] == ["b"]
    site.step(2 * TURN)
    site.finish()
    site.step()
    assert site.running == {"b": 1}
    site.spawn_error = None
    site.step(3)
    assert site.running == {"a": 1, "b": 1}
    site.step(11)
    assert codes(site) == []


def test_a_runner_that_dies_before_it_is_ready_is_not_replaced_at_once(site):
    site = site()
    lane = site.enqueue("a", count=0)
    site.pool.runners.keep_warm(1, lane)
    site.started[0].is_dead, site.started[0].start_error = True, "It died."
    for seconds, started in [(0, 1), (1, 1), (1.5, 2)]:
        site.step(seconds)
        site.pool.runners.keep_warm(1, lane)
        assert len(site.started) == started
    assert codes(site) == ["out_of_processes"]


def test_running_out_of_connections_ends_runners_as_they_become_idle(site):
    site = site()
    site.enqueue("a"), site.enqueue("b", count=2)
    site.step()
    site.finish("b")
    site.step()
    site.pool.runners.run_out_of_connections()
    assert (len(site.alive), codes(site)) == (4, ["out_of_connections"])
    site.finish()
    site.step()
    assert (len(site.alive), site.running) == (3, {"a": 3})


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=60)
@given(st.integers(1, 4), st.lists(st.tuples(st.sampled_from("abcdefghij"), st.integers(0, 6)), max_size=30))
def test_whatever_comes_the_bound_holds_and_every_job_runs(site, cap, events):
    site, enqueued = site(cap), Counter()
    for name, count in events:
        site.enqueue(name, count) if count else site.finish(name)
        enqueued[name] += count
        site.step(0.04)
        assert len(site.alive) <= 2 * cap
        assert sum(site.running.values()) < cap + max(len(site.running), 1)
    while site.running:
        site.finish()
        site.step(0.04)
    assert Counter(claim.lane for claim in site.outcomes if claim not in site.handed_back) == +enqueued
