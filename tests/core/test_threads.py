import asyncio
import gc
from contextlib import ExitStack, nullcontext
from threading import get_ident

import pytest

from matchtree_core import threads
from matchtree_core.threads import few_collections


@pytest.mark.parametrize("is_behind", [True, False])
@pytest.mark.parametrize("has_request", [True, False])
def test_only_work_behind_requests_waits_and_only_while_there_is_one(is_behind, has_request, monkeypatch):
    monkeypatch.setattr(threads, "_TURN_S", -1)
    waiting = []
    monkeypatch.setattr(
        threads.requests_under_way.are_answered, "wait", lambda _: waiting.append(get_ident())
    )

    def work():
        waiting.clear()
        return [abs(each) for each in (-1, 2, -3)], waiting.count(get_ident())

    async def run():
        with threads.behind_requests(is_behind), threads.requests_under_way if has_request else nullcontext():
            return await threads.in_thread(work)

    result, waits = asyncio.run(run())
    assert result == [1, 2, 3]
    assert waits >= 3 if is_behind and has_request else not waits


def test_collections_are_few_until_the_last_of_overlapping_works_ends():
    usual = gc.get_threshold()
    with ExitStack() as later:
        with few_collections():
            later.enter_context(few_collections())
        assert gc.get_threshold() > usual
    assert gc.get_threshold() == usual
