"""The default model as a shop meets it: post a data set, run `matchtree train`, and ask over HTTP.

python -m benchmarks.served next-item FOLDER    # laid out as for benchmarks.quality; also titled, new-items
python -m benchmarks.served visits FOLDER       # with train.txt.gz and test.txt.gz
python -m benchmarks.served groceries FILE      # Ta-Feng's CSV
python -m benchmarks.served orders FILE         # Online Retail's CSV; also together
"""

import argparse
import json
import shlex
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.served import heuristics, tasks
from benchmarks.served.heuristics import K
from matchtree_core.schema.fields import MAX_BATCH
from matchtree_core.schema.settings import Settings
from matchtree_trainer.evaluation.metrics import Hits
from tests.support.redis_server import RedisServer
from tests.support.servers import MATCHTREE, environment, running, wait_for

TASKS = {
    "next-item": (tasks.next_item, None),
    "titled": (tasks.titled, None),
    "new-items": (tasks.new_items, heuristics.title_tf_idf),
    "visits": (tasks.visits, None),
    "groceries": (tasks.groceries, heuristics.own_plus_trending),
    "orders": (tasks.orders, heuristics.own_plus_trending),
    "together": (tasks.together, heuristics.shared_orders),
}


def figures(lists, truths):
    hits = Hits.of([np.array(found) for found in lists], [np.array(truth) for truth in truths], K)
    columns = {f"recall@{k}": hits.recall(k) for k in (10, 20, 50, K)}
    columns |= {"ndcg@10": hits.ndcg(10), "mrr@20": hits.reciprocal_rank(20)}
    return {name: round(float(values.mean()), 4) for name, values in columns.items()}


def post(http, items, events):
    for route, rows in ("/v1/items", items), ("/v1/events", events.to_dicts()):
        for start in range(0, len(rows), MAX_BATCH):
            reply = http.post(route, json=rows[start : start + MAX_BATCH]).raise_for_status()
            assert not reply.json()["rejected"]


def served(task, flags):
    lists, seconds = [], []
    with tempfile.TemporaryDirectory() as folder, RedisServer(Path(folder, "redis")) as redis:
        settings = Settings(redis_url=redis.url, data_dir=Path(folder, "data"))
        with running(settings, "up", "--no-trainer") as http:
            post(http, task.items, task.events)
            started = time.monotonic()
            subprocess.run([*MATCHTREE, "train", *flags], env=environment(settings), check=True)
            training = time.monotonic() - started
            wait_for(lambda: http.get("/v1/models").json()["active"])
            post(http, task.later_items, task.later_events)
            time.sleep(5)  # for the server to take those in
            if last := [item["item_id"] for item in task.later_items[-1:]]:  # A text encoder takes longer.
                wait_for(lambda: http.post(task.route, json={"allow": last}).json()["items"])
            for body in task.bodies:
                reply = http.post(task.route, json=body | {"k": K}).raise_for_status()
                seconds.append(reply.elapsed.total_seconds())
                lists.append([item["item_id"] for item in reply.json()["items"]])
    timings = {"train_s": round(training), "median_ms": round(1000 * np.median(seconds), 2)}
    return figures(lists, task.truths) | timings


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("task", choices=TASKS)
    parser.add_argument("data", type=Path)
    parser.add_argument("--train", type=shlex.split, default=[], help="flags for training: --train='...'")
    arguments = parser.parse_args()
    load, heuristic = TASKS[arguments.task]
    task = load(arguments.data)
    result = {"requests": len(task.bodies), "matchtree": served(task, arguments.train)}
    if heuristic:
        result[heuristic.__name__] = figures(heuristic(task), task.truths)
    print(json.dumps(result))
