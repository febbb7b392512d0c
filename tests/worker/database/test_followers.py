from collections import deque

import pytest

from jobmaster.values.attempts import Claim, Ending, Permit
from jobmaster.worker.database.followers import Followers

# The database makes no difference.
pytestmark = pytest.mark.direct


@pytest.fixture
def run():
    """A worker's followers, the claims of one slot, and those that have been dispatched."""
    followers, queue, dispatched = Followers(), deque(), []
    claims = [Claim(None, "token", "default", 0, 0, permit=Permit([], followers=queue)) for _ in range(3)]
    queue += claims[1:]
    followers.add([queue], lambda some, now: dispatched.extend(some))
    return followers, claims, dispatched


def test_each_begins_only_when_the_one_before_it_has_ended(run):
    followers, claims, dispatched = run
    for number, claim in enumerate(claims):
        assert (followers.step(0.001, may_go_on=True), dispatched) == ([], claims[1 : number + 1])
        assert followers.finished([claim.end(Ending.SUCCEEDED, 0.001)]) == (claim is not claims[-1])
    assert [bool(claim.permit) for claim in claims] == [False, False, True]
    assert followers.worth_claiming > 2


def test_they_go_back_if_their_slot_is_not_passed_on_in_time(run):
    followers, claims, dispatched = run
    assert not followers.finished([claims[0].end(Ending.UNSTARTED, 0.001)])
    assert (followers.step(followers.next_step, may_go_on=True), dispatched) == (claims[1:], [])
    assert {claim.ending for claim in claims} == {Ending.UNSTARTED}


def test_a_worker_that_may_not_go_on_begins_none(run):
    followers, claims, dispatched = run
    followers.finished([claims[0].end(Ending.SUCCEEDED, 0.001)])
    assert (followers.step(0.001, may_go_on=False), dispatched) == (claims[1:], [])


def test_a_job_that_hands_over_leaves_its_slot_to_no_follower(run):
    followers, claims, _ = run
    assert not followers.finished([claims[0].end(Ending.SUSPENDED, 0.001)])
    claims[0].result = "a sleep"
    assert followers.finished([claims[0]])
