import asyncio
import gc
from contextlib import ExitStack, nullcontext
from threading import get_ident

import pytest

from matchtree_core import threads
from matchtree_core.threads import few_collections


@pytest.mark.parametrize("is_behind", [True, False])
@pytest.mark.parametrize("requests", ["under way", "just answered", "long ago"])
def test_only_work_behind_requests_waits_and_only_while_they_keep_coming(is_behind, requests, monkeypatch):
    monkeypatch.setattr(threads, "requests_under_way", threads._Requests())
    monkeypatch.setattr(threads, "_QUIET_AFTER_S", 600 if requests == "just answered" else -1)
    with threads.requests_under_way:
        turns = threads.Turns(-1, 0, 0) if is_behind else None
    waiting = []
    monkeypatch.setattr(
        threads.requests_under_way.are_answered, "wait", lambda _: waiting.append(get_ident())
    )

    def work():
        waiting.clear()
        return [abs(each) for each in (-1, 2, -3)], waiting.count(get_ident())

    async def run():
        request = threads.requests_under_way if requests == "under way" else nullcontext()
        with threads.behind_requests(turns), request:
            return await threads.in_thread(work)

    result, waits = asyncio.run(run())
    assert result == [1, 2, 3]
    assert waits >= 3 if is_behind and requests != "long ago" else not waits


def test_collections_are_few_until_the_last_of_overlapping_works_ends():
    usual = gc.get_threshold()
    with ExitStack() as later:
        with few_collections():
            later.enter_context(few_collections())
        assert gc.get_threshold() > usual
    assert gc.get_threshold() == usual
