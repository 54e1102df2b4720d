from pathlib import Path

import pytest

from matchtree_core.storage.eventlog.archive import catch_up, log_writer
from matchtree_core.storage.eventlog.compaction import compact
from matchtree_core.storage.eventlog.log import EventLog
from matchtree_core.storage.eventlog.segments import LogFiles
from matchtree_core.storage.eventlog.table_writer import TableWriter
from matchtree_core.storage.online.connection import sync_client
from tests.matchtree.files.tables import matchtree, ms, saved
from tests.support.stored import add_events, all_activity, all_items, erase_user, event, read_user


def test_a_row_is_the_same_event_as_its_post(settings):
    posted = {"user_id": "007", "item_id": "hat", "timestamp": "2024-01-25T15:04:00Z", "tags": ["red"]}
    add_events(settings, [posted])
    file = saved("Customer,SKU,Date,Tags,Rating\n007,hat,25/1/24 15:04,red,5\n007,mug,2/1/24,,1\n")
    output = matchtree(settings, "import", "events", file)
    assert "Loaded 1 event; 1 more had been stored already." in output
    assert "'Rating' is a rating from 1 to 5, so one below 3 is a dislike." in output
    assert "day-first, since '25/1/24 15:04' on line 2" in output
    assert "Types: view (1), dislike (1).\nTimes: 2024-01-02 00:00 to 2024-01-25 15:04 UTC." in output
    assert read_user(settings, "007").item_ids == ["mug", "hat"]
    assert EventLog(settings).events().height == 2
    assert all_activity(settings)["hat"].tags == {"red": 1}
    assert not list(Path().glob("*.rejects.csv"))


def test_rows_that_an_earlier_release_read_otherwise_count_once(settings):
    day = "2022-01-08"
    stored = [
        event("Ada@x.com", "hat", type="purchase", order_id="A", quantity=1),
        event("guest-B", "hat", type="purchase", order_id="B", quantity=1),
        event("bo", "hat", order_id="C", quantity=2),
        event("bo", "mug", quantity=2),
        event("cy", "mug"),
        event("cy", "disliked"),
    ]
    add_events(settings, stored)
    watermark = catch_up(settings)
    files = LogFiles(settings)
    files.commit(files.manifest().model_copy(update={"migrated": watermark}))
    add_events(settings, [event("cy", "viewed since")])
    lines = ["Ada@x.com,hat,A,1", "0123,hat,B,1", "bo,hat,C,2", "bo,mug,,2"]
    lines += ["Ada@x.com,mug,D,1", "bo,hat,E,1", "bo,hat,C,-1", "cy,mug,,1"]
    orders = saved("email,item_id,order_id,quantity,date\n" + "".join(f"{each},{day}\n" for each in lines))
    ratings = saved(
        f"user_id,item_id,rating,date\ncy,disliked,1,{day}\ncy,viewed since,2,{day}\n", "stars.csv"
    )
    assert "Loaded 4 events; 4 more" in matchtree(settings, "import", "events", orders)
    assert "Loaded 1 event; 1 more" in matchtree(settings, "import", "events", ratings)
    assert "Loaded 0 events; 8 more" in matchtree(settings, "import", "events", orders)
    assert read_user(settings, "Ada@x.com").item_ids == ["hat", "mug"]
    erase_user(settings, "Ada@x.com")
    assert "Left out 2 rows: rows of erased users" in matchtree(settings, "import", "events", orders)


def test_an_id_loses_a_data_frames_decimal_point_unless_it_was_stored_or_erased_with_it(settings):
    add_events(settings, [event("1.0", "7.0"), event("2.0", "gone")])
    erase_user(settings, "2.0")
    with sync_client(settings) as client, log_writer(client, settings) as writer:
        writer.archive()
        list(compact(writer, settings))
    lines = ["1.0,7.0,1.0", "2.0,8.0,1.5", "3.0,7.0,2.0", "3.0,8.0,3.0"]
    file = saved("user,item,order_id,date,type\n" + "".join(f"{each},2022-01-08,view\n" for each in lines))
    output = matchtree(settings, "import", "events", file)
    assert "Loaded 2 events; 1 more" in output
    assert "Left out 1 row: rows of erased users" in output
    assert "Loaded 0 events; 3 more" in matchtree(settings, "import", "events", file)
    logged = EventLog(settings).events().filter(user_id="3")
    assert logged.select("item_id", "order_id").rows() == [("7.0", "2.0"), ("8", "3.0")]
    matchtree(settings, "import", "items", saved("sku,title\n7.0,Hat\n8.0,Mug\n"))
    assert all_items(settings).keys() == {"7.0", "8"}


def test_a_later_file_whose_ids_need_their_point_doubles_nothing(settings):
    lines = ["user,item,date", "z,12.0,2022-01-08", "z,13.0,2022-01-08"]
    matchtree(settings, "import", "events", saved("\n".join(lines)))
    lines += ["z,12.5,2022-01-09", "z,14.0,2022-01-10"]
    for report in ("Loaded 2 events; 2 more", "Loaded 0 events; 4 more"):
        assert report in matchtree(settings, "import", "events", saved("\n".join(lines)))
    assert read_user(settings, "z").item_ids == ["12", "13", "12.5", "14.0"]


def test_times_under_any_name_are_used_and_rows_that_an_earlier_release_stored_untimed_count_once(settings):
    lines = ["u,a,1500000000,1990-05-01,,25.01.2024", "u,a,1500000000,1990-05-01,2024-02-01,26.01.2024"]
    header = "user,item,Nr,Birthday,Shipped,Tag d'achat"
    matchtree(settings, "import", "events", saved("\n".join([header, *lines])), "--map", "timestamp=")
    files = LogFiles(settings)
    files.commit(files.manifest().model_copy(update={"migrated": catch_up(settings)}))
    file = saved("\n".join([header, *lines, "u,a,1500000000,1990-05-01,,27.01.2024"]))
    assert "Loaded 1 event; 2 more" in matchtree(settings, "import", "events", file)
    assert "Loaded 0 events; 3 more" in matchtree(settings, "import", "events", file)
    assert read_user(settings, "u").times[0] == ms("2024-01-27T00:00")


def test_purchases_with_quantities_but_no_order_add_up(settings):
    file = saved("user_id,item_id,date,quantity\nada,tea,2024-01-05,2\nada,tea,2024-01-05,3\n")
    for _ in range(2):
        matchtree(settings, "import", "events", file)
    assert EventLog(settings).events().select("type", "quantity").rows() == [("purchase", 5)]


def test_no_import_brings_an_erased_user_back(settings):
    files = [
        ("events", saved("user_id,item_id,date\nada,hat,2024-01-05\nbo,hat,2024-01-05\n", "timed.csv")),
        ("events", saved("user_id,item_id\nada,mug\nbo,mug\n", "untimed.csv")),
        ("users", saved("user_id,tier\nada,gold\nbo,gold\n", "users.csv")),
    ]
    for kind, file in files:
        matchtree(settings, "import", kind, file)
    erase_user(settings, "ada")
    for kind, file in files:
        assert "rows of erased users" in matchtree(settings, "import", kind, file)
    assert read_user(settings, "ada") == read_user(settings, "nobody")
    assert EventLog(settings).events()["user_id"].to_list() == ["bo", "bo"]
    add_events(settings, [event("ada", timestamp=None)])
    matchtree(settings, "import", *files[2])
    assert read_user(settings, "ada").labels == {"tier": ["gold"]}


def test_one_users_many_rows_count_as_new_under_a_small_backlog(settings, monkeypatch):
    monkeypatch.setenv("MATCHTREE_MAX_BACKLOG", "600")
    file = saved("user,item,time\n" + "".join(f"u,i{n},{1_700_000_000 + n}\n" for n in range(1800)))
    assert "Loaded 1,800 events." in matchtree(settings, "import", "events", file)


def test_an_interrupted_import_of_a_file_with_no_times_doubles_nothing(settings, monkeypatch):
    items = [f"i{number % 7}" for number in range(30)]
    file = saved("user,item\n" + "".join(f"u,{item}\n" for item in items))
    monkeypatch.setenv("MATCHTREE_MAX_BACKLOG", "20")  # which also makes the batches small
    add = TableWriter._send
    calls = []

    async def interrupted(*arguments):
        calls.append(await add(*arguments))
        if len(calls) == 2:
            raise ConnectionAbortedError
        return calls[-1]

    monkeypatch.setattr(TableWriter, "_send", interrupted)
    with pytest.raises(ConnectionAbortedError):
        matchtree(settings, "import", "events", file)
    assert "Loaded 10 events; 20 more" in matchtree(settings, "import", "events", file)
    assert read_user(settings, "u").item_ids == items
    assert EventLog(settings).events()["item_id"].to_list() == items


@pytest.mark.parametrize(
    ("before", "now", "way"),
    [
        ([], [], None),
        ([], ["--type", "purchase"], "under another type"),
        ([], ["--timezone", "Asia/Tokyo"], "at another time"),
        ([], ["--map", "timestamp="], "at another time"),
        (["--map", "timestamp="], ["--type", "purchase"], "at another time"),
        (["--map", "timestamp="], ["--map", "timestamp="], None),
        ([], ["--map", "tags=shop"], "with other tags"),
        (["--no-tidy-ids"], [], None),
        (["--no-tidy-ids"], ["--tidy-ids"], "under user ids that end in .0"),
    ],
)
def test_rows_that_would_be_doubled_get_a_warning(settings, before, now, way):
    file = saved("user,item,time,shop\n1.0,a,2024-01-01,x\n2.0,b,2024-01-02,x\n")
    matchtree(settings, "import", "events", file, *before)
    output = matchtree(settings, "import", "events", file, "--dry-run", *now)
    assert f"2 of the first 2 events are stored already {way}" in output if way else "double" not in output


def test_orders_add_up_to_the_files_quantities_after_two_imports_and_a_later_file_corrects_them(
    settings, monkeypatch
):
    monkeypatch.setenv("MATCHTREE_MAX_BACKLOG", "2")  # which also makes the batches small
    header = "order,customer,sku,date,qty\n"
    lines = ["1,ada,a,2024-01-01,2", "2,ada,a,2024-01-01,1", "3,bo,b,2024-01-01,1", "1,ada,a,2024-01-01,3"]
    add_events(settings, [event("bo", "b", type="purchase", order_id="3", request_id="r")])

    def stored():
        events = EventLog(settings).events().sort("order_id")
        return events.select("order_id", "quantity", "request_id").rows()

    for _ in range(2):
        output = matchtree(settings, "import", "events", saved(header + "\n".join(lines)))
        assert stored() == [("1", 5, None), ("2", 1, None), ("3", 1, "r")]
    assert "Loaded 0 events; 3 more had been stored already." in output
    matchtree(settings, "import", "events", saved(header + "1,ada,a,2024-01-01,4"))
    assert stored()[0] == ("1", 4, None)
