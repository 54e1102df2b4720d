from benchmarks.drills import gate, swaps


def test_swaps_under_load_fail_no_request():
    figures = swaps.run(short=True)
    assert figures["versions_seen"] == figures["swaps"] + 1


def test_bad_models_are_refused():
    assert list(gate.run(short=True)) == ["shuffled", "nan", "truncated"]
