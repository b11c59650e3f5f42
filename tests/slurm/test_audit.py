import pytest

from tests.slurm import audit
from tests.slurm.audit import Use, clashes


@pytest.mark.long
def test_mixed_jobs_and_bookings_share_nothing_through_kills(network):
    _, bookings, kills = audit.run(jobs=12, seed=1)
    assert bookings > 0
    assert kills == 4


def test_the_audit_sees_a_core_memory_or_a_card_that_is_used_twice():
    one = Use("one", 0, 10, "s1", 4, 4000, frozenset([0]))
    other = one._replace(start=9, cards=frozenset([1]))
    assert not list(clashes([one, other, one._replace(node="s2"), one._replace(start=10, end=11)]))
    for change in ({"cores": 5}, {"mebibytes": 4001}, {"cards": frozenset([0])}):
        assert list(clashes([one, other._replace(**change)]))
