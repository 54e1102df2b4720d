"""Data-parallel training, with two gloo processes on loopback: on one machine, or as two."""

import gc
import signal
from contextlib import ExitStack, contextmanager
from operator import itemgetter

import numpy as np
import pytest

from matchtree_core.registry.versions import Registry
from matchtree_core.schema.errors import InvalidInputError, NotEnoughDataError
from matchtree_core.schema.settings import Settings
from matchtree_trainer import parallel
from matchtree_trainer.fitting.tree import assist
from matchtree_trainer.run import train_once
from tests.support.deployment import publish
from tests.support.generated_log import append_to_log, ndcg_for_new_users, shelf_walks
from tests.support.planted_tastes import dataset_of, fit, planted_rows, shelves
from tests.support.redis_server import free_port
from tests.support.servers import environment, forked, wait_for
from tests.support.stored import changed
from tests.support.torchrun import LOOPBACK, torchrun


@contextmanager
def two_machines(*machines):
    """Gives `matchtree train` torchrun's variables directly, which saves starting that twice."""
    shared = LOOPBACK | {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port())}
    shared |= {"TORCHELASTIC_RUN_ID": "test", "WORLD_SIZE": "2", "GROUP_WORLD_SIZE": "2"}
    with ExitStack() as stack:
        yield [
            stack.enter_context(forked(["train"], environment(each) | shared | {"RANK": str(rank)}))
            for rank, each in enumerate(machines)
        ]


def test_shards_and_two_machines_reach_the_quality_of_one_of_each(settings, tmp_path):
    """No shard alone holds enough to learn every shelf."""
    append_to_log(settings, shelf_walks(800, 480))
    (settings.data_dir / "scratch" / "of a killed run").mkdir(parents=True)
    settings = changed(settings, shard_events=2000, epochs=3.0)
    # The second machine has no Redis and no recipe, and mounts the shared folder elsewhere.
    (tmp_path / "mount").symlink_to(settings.data_dir)
    with two_machines(settings, Settings(data_dir=tmp_path / "mount")) as (first, second):
        assert (first.wait(600), second.wait(60)) == (0, 0)
        assert "is published and active" in first.output()
        assert "published" not in second.output()
    train_once(changed(settings, shard_events=10_000, live_signals=False))  # They gain nothing here.
    assert not [*settings.data_dir.glob("shards/*"), *settings.data_dir.glob("scratch/*")]

    manifests = Registry(settings).manifests()
    sizes = [itemgetter("machines", "shards", "events")(each.metrics["tree"]) for each in manifests]
    assert sizes == [(2, 3, 4800), (1, 1, 4800)]
    by_two, whole = (ndcg_for_new_users(settings, each, 480) for each in manifests)
    assert by_two > 0.92 * whole > 0.62


@pytest.mark.parametrize("loss", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "silent"])
def test_a_lost_worker_ends_the_run_and_the_old_model_serves_on(settings, loss):
    append_to_log(settings, shelf_walks(800, 480))
    registry = Registry(settings)
    old = publish(settings, "sequence")
    registry.activate(old)
    endless = changed(settings, shard_events=2000, epochs=10_000.0, worker_timeout_s=8.0)
    with two_machines(endless, endless) as (first, second):
        wait_for(lambda: "Round 1" in first.output() or first.poll())
        assert (first.poll(), second.poll()) == (None, None)
        second.send_signal(loss)
        assert first.wait(120) == 1
        second.kill()
        printed = first.output()
    assert "Error: Training process 0 stops, because it has lost touch with another." in printed
    assert ("No answer in 8 seconds" in printed) == (loss == signal.SIGSTOP)
    assert "Traceback" not in printed
    assert [each.version for each in registry.manifests()] == [registry.routing().active] == [old]


def test_unlike_machines_are_named(monkeypatch):
    def gather(everyone, own):
        everyone[:] = own, ("matchtree 0.1.0 on cuda", "other")

    monkeypatch.setattr("torch.distributed.get_world_size", lambda: 2)
    monkeypatch.setattr("torch.distributed.all_gather_object", gather)
    with pytest.raises(InvalidInputError, match=r"on cpu, other runs matchtree 0\.1\.0 on cuda"):
        parallel._require_alike("cpu")


def test_under_torchrun_the_processes_keep_equal_weights_and_end_together(settings):
    [(status, printed)] = torchrun([settings], "--start-method=fork", "--run-path", __file__, processes=2)
    assert printed.count("Equal weights") == 3, printed
    assert printed.count("There are no events yet") == 1
    assert status == 1
    assert "InvalidInputError: Rank 0 gives up." in printed


def in_each_process():
    # With nothing to train, the other process must be told, or it would take the next exchange for its job.
    if parallel.world.rank:
        assist(Settings())
    else:
        with pytest.raises(NotEnoughDataError) as raised:
            train_once(Settings())
        print(raised.value, flush=True)

    # Few items have a category, so some steps use a category's row in only one process.
    dataset = dataset_of(planted_rows(users=20, events=6), shelves()[:1])
    for recipe in (("sequence", "best"), ("attention-dnn", "best"), ("product-dnn", "paper")):
        cold = fit(dataset, recipe, epochs=1).model
        own = fit(dataset, recipe, cold, epochs=1, objective="next-period").model.arrays()
        # Batch norm's running figures are each process's own.
        learnt = {name: array for name, array in own.items() if ".running_" not in name}
        np.testing.assert_equal(learnt, parallel.broadcast(learnt))
        if parallel.world.rank:
            print("Equal weights", flush=True)
    # Their clocks differ, and yet they must take equally many steps.
    fit(dataset, ("sequence", "best"), epochs=10_000, minutes=0.005 if parallel.world.rank else 0.002)
    if not parallel.world.rank:
        raise InvalidInputError("Rank 0 gives up.")
    fit(dataset, ("sequence", "best"))


if __name__ == "__main__":
    gc.freeze()
    gc.set_threshold(100_000)
    with parallel.joined(Settings()):
        in_each_process()
