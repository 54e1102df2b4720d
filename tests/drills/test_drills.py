"""The short form of each drill. A drill's `run` gives its figures, or raises AssertionError."""

import sys

import pytest

from tests.drills import bounds, durability, gate, limits, outages, swaps


def test_no_acknowledged_event_is_lost_or_doubled_under_kills():
    figures = durability.run(short=True)
    assert (figures["kills"], figures["lost"], figures["doubled"]) == (3, 0, 0)


def test_outages_mend_themselves_and_fail_no_list():
    figures = outages.run(short=True)
    assert (figures["whole_backups"], figures["lost"], figures["doubled"]) == (1, 0, 0)
    assert figures["lists"]


def test_ten_times_the_events_leaves_redis_no_larger():
    before, after = bounds.run(short=True)["bytes_in_keys"]
    assert after <= bounds.ALLOWED_GROWTH * before


def test_swaps_under_load_fail_no_request():
    figures = swaps.run(short=True)
    assert figures["versions_seen"] == figures["swaps"] + 1


def test_bad_models_are_refused():
    assert list(gate.run(short=True)) == ["shuffled", "nan", "truncated"]


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux can cap another process's memory")
def test_every_limit_is_refused_under_a_memory_cap_and_fuzzing_finds_no_5xx():
    figures = limits.run(short=True)
    assert figures["statuses"][200] > 10
