import csv
import json
import re
import shlex
from pathlib import Path

import orjson
import pytest

from matchtree.cli.imports import load_files
from matchtree.files import event_loader, events
from matchtree.files.options import ImportOptions
from matchtree_core.schema.errors import InvalidInputError, UnavailableError
from matchtree_core.schema.events import Event
from matchtree_core.schema.fields import MAX_MAP_KEYS
from matchtree_core.schema.interest import disliked_items
from matchtree_core.storage.eventlog.log import EventLog
from matchtree_core.storage.online.store import LiveStore
from matchtree_feature_server.batches import read_rows
from tests.matchtree.files.tables import matchtree, rows_of, saved
from tests.support.stored import all_items, event, read_user, upsert_items, with_store


def test_an_import_into_a_redis_that_lost_data_restores_it_first(settings, redis_server):
    matchtree(settings, "import", "items", saved("item_id,title\nhat,A hat\n", "titles.csv"))
    redis_server.ask("FLUSHALL")
    stock = saved("item_id,available\nhat,false\n", "stock.csv")
    matchtree(settings, "import", "items", stock)
    assert (all_items(settings)["hat"].details["title"], all_items(settings)["hat"].available) == (
        "A hat",
        False,
    )


def test_a_file_of_several_batches_keeps_each_history_in_order_and_its_newest_events_arrive_last(
    settings, monkeypatch
):
    monkeypatch.setattr(events, "_GROUP_ROWS", 20)
    monkeypatch.setattr(event_loader, "RECENT_LINES_KEPT", 6)
    file = saved("user,item,time\n" + "".join(f"u{n % 9},{n},{1_700_000_000 + n // 2}\n" for n in range(45)))
    assert "Loaded 45 events." in matchtree(settings, "import", "events", file)
    assert read_user(settings, "u8").item_ids == ["8", "17", "26", "35", "44"]
    assert set(EventLog(settings).events()["item_id"].tail(5)) == {"40", "41", "42", "43", "44"}


def test_a_backlog_that_others_fill_is_moved_to_the_log(settings, monkeypatch):
    monkeypatch.setenv("MATCHTREE_MAX_BACKLOG", "2")
    upsert = LiveStore.upsert_items
    others = ["x", "y"]

    async def after_others(store, items):
        while others:
            await upsert(store, [items[0].model_copy(update={"item_id": others.pop()})])
        await upsert(store, items)

    monkeypatch.setattr(LiveStore, "upsert_items", after_others)
    matchtree(settings, "import", "items", saved("sku\na\nb\nc\n"))
    assert all_items(settings).keys() == set("abcxy")


def test_rejected_rows_can_be_mended_and_imported(settings):
    file = saved("user;item;time;\x1b[31m[b]\nu;a;1700000000;\n=cmd();b;soon;@x\n")
    output = matchtree(settings, "import", "events", file)
    assert "Rejected 1 row, listed in orders.csv.rejects.csv" in output
    assert "\\x1b[31m[b]" in output
    rejects = Path("orders.csv.rejects.csv")
    _, (line, reason, *cells) = csv.reader(rejects.read_text().splitlines())
    assert (line, cells) == ("3", ["'=cmd()", "b", "soon", "'@x"])
    assert reason.startswith("timestamp: ")

    rejects.write_text(rejects.read_text().replace("soon", "1700000001"))
    matchtree(settings, "import", "events", rejects)
    assert read_user(settings, "=cmd()").item_ids == ["b"]

    for precious in (rejects, file):
        with pytest.raises(InvalidInputError, match="would overwrite"):
            matchtree(settings, "import", "events", rejects, "--rejects", precious)


def test_nothing_is_loaded_by_a_dry_run_or_from_a_refused_file(settings, redis_server):
    good = "user,item,time\n" + "".join(f"u,i{number},01/01/2024\n" for number in range(1200))
    output = matchtree(settings, "import", "events", saved(good + "u,,1\n"), "--dry-run")
    assert "Would load 1,200 events" in output
    assert "line 1202: item_id: is empty" in output
    for last_line, flag in ((b"u,\xe9,1", "--encoding"), (b"u,i,01/02/2024", "--time-format")):
        Path("orders.csv").write_bytes(good.encode() + last_line)
        with pytest.raises(InvalidInputError, match=flag):
            matchtree(settings, "import", "events", "orders.csv")
    assert [path.name for path in Path().iterdir()] == ["orders.csv"]
    with redis_server.client() as client:
        assert client.dbsize() == 0


@pytest.mark.parametrize(
    ("odd", "meaning"),
    [("NULL", "missing value"), ("4.7102E+12", "rounded"), ("[7]", "a list")],
)
def test_an_id_that_looks_damaged_is_kept_and_pointed_out(odd, meaning):
    output = matchtree(None, "import", "events", saved(f"user,item\nu,i\nu,{odd}\n"), "--dry-run")
    assert re.search(rf"item_id '{re.escape(odd)}' is taken as written.*{meaning}", output)
    assert f'"item_id": "{odd}"' in output


def test_a_file_with_no_valid_row_is_a_failure(settings):
    with pytest.raises(InvalidInputError, match="No row"):
        matchtree(settings, "import", "tags", saved("user,item,tag\nu,i,\n"))


INVOICES = """InvoiceNo,StockCode,Description,Quantity,InvoiceDate,UnitPrice,CustomerID
1,a,MUG,2,2011-03-01 09:00,1.5,5.0
1,a,MUG,2,2011-03-01 09:00,1.5,5.0
2,j,JUG,1,2011-03-02 09:00,4,
C3,a,mug?,-1,2011-03-03 09:00,1,5.0
4,j,lost,-9,2011-03-04 09:00,0,
"""


def test_the_report_accounts_for_every_row(settings):
    first, second = (matchtree(settings, "import", "events", saved(INVOICES)) for _ in range(2))
    assert "Layout: online-retail" in first
    assert first.endswith(f"""Loaded 3 events.
Further lines of one item in one order: 1 row, added to the first.
Distinct: 2 users, 2 items, 3 orders.
Types: purchase (2), return (1).
Times: 2011-03-01 09:00 to 2011-03-03 09:00 UTC.
In 1 row, the user is a guest, known by the order; first 'guest-2'.
Left out 1 row: stock notes, with no price and no customer.
Made a new store in {settings.data_dir}. If your server keeps its data elsewhere, give its --data-dir.
""")
    assert "Loaded 0 events; 3 more had been stored already." in second
    assert "new store" not in second
    assert "Warning" not in first + second
    assert "Loaded 2 items.\nThey come from 4 rows." in matchtree(settings, "import", "items", "orders.csv")
    assert all_items(settings)["a"].details["title"] == "MUG"


def test_up_takes_the_items_that_the_catalogue_lacks_from_an_order_file(settings):
    upsert_items(settings, [{"item_id": "a", "title": "A fine mug"}])
    load_files(settings, Path(saved(INVOICES)), None, ImportOptions())
    assert {key: item.details["title"] for key, item in all_items(settings).items()} == {
        "a": "A fine mug",
        "j": "JUG",
    }


def test_events_of_items_that_are_not_in_the_catalogue_get_a_warning_first(settings):
    upsert_items(settings, [{"item_id": "a"}])
    output = matchtree(settings, "import", "events", saved("user,item\nu,a\nu,x\nu,y\n"))
    assert re.search(r"(?s)has 1 of the first 3 items, and lacks 'x'.*Loaded 3", output)


@pytest.mark.parametrize(
    ("kind", "content", "outcome"),
    [
        ("events", "user,item,Nr,Last's\nu,i,1500000000,25.01.2024", "Times: 2024-01-25 00:00"),
        ("events", 'user,item,date,"Uhr, lokal"\nu,i,2024-01-25,10:30', "Times: 2024-01-25 10:30"),
        (
            "events",
            "user,item,date,Sent,Seen $\nu,i,2024-01-25,2024-02-09 08:00,2024-01-25 10:30",
            "Times: 2024-01-25 10:30",
        ),
        ("events", "user,item,time,Time Zone\nu,i,2024-01-25 10:30,+02:00", "Times: 2024-01-25 08:30"),
        ("events", "user,item,Order Status 2\nu,a,Closed\nu,b,Cancelled", "Left out 1 row"),
        ("events", "user,item,time,SALES_PRICE\nu,a,2024-01-25,9", "Types: purchase (1)"),
        ("events", "user,item\nu,a\nu,#N/A", "line 3: item_id: is empty"),
        ("items", "sku,Stock (all)\na,3\nb,0", "Unavailable: 1 item"),
        ("items", "sku,Web status\na,live\nb,draft\nc,archived", "Unavailable: 2 items"),
    ],
    ids=lambda value: value[:24],
)
def test_a_likely_misreading_gets_a_hint_that_mends_it_when_pasted(kind, content, outcome):
    command = ["import", kind, saved(content), "--dry-run"]
    first = matchtree(None, *command)
    [hint] = re.findall(r"give (--.*)", first)
    second = matchtree(None, *command, *shlex.split(hint))
    assert outcome not in first
    assert outcome in second
    assert "Warning" not in second


@pytest.mark.parametrize(
    ("kind", "content", "outcome"),
    [
        ("events", "user,item,Order Status\nu,a,Closed\nu,b,Cancelled", "Left out 1 row: cancelled"),
        ("events", "user,item,cancelled\nu,a,0\nu,b,1", "Left out 1 row: cancelled"),
        (
            "events",
            "user,item,qty,status\nu,a,1,Refunded\nu,b,-1,Cancelled",
            "Types: return (2), purchase (1)",
        ),
        ("events", "user,sku,qty,Name\nu,a,1,Shipping box\nu,b,1,Shipping", "Left out 1 row: postage"),
        ("items", "sku,Stock\na,3\nb,0\nc,", "Unavailable: 1 item"),
        ("items", "sku,status,stock\na,live,1\nb,draft,1\nc,live,0\nd,new,", "Unavailable: 2 items"),
        ("items", "sku,discontinued\na,no\nb,yes", "Unavailable: 1 item"),
    ],
    ids=lambda value: value[:24],
)
def test_what_a_file_plainly_says_needs_no_flag(kind, content, outcome):
    command = ["import", kind, saved(content), "--dry-run"]
    output = matchtree(None, *command)
    assert outcome in output
    assert "Warning" not in output
    assert outcome not in matchtree(None, *command, "--layout", "none")


def test_a_file_of_products_is_refused_as_events_with_its_own_header():
    product = 'mug,Mug,"<p>A mug</p>\n</ul>",Maker,green,9\n'
    path = Path(saved(f"Handle,Title,Body (HTML),Vendor,Tags,Variant Price\n{3 * product}"))
    with pytest.raises(InvalidInputError, match=r"among 'Handle', 'Title'.*use `import items`"):
        rows_of("events", path)


def test_a_file_of_orders_is_not_called_one_of_products():
    with pytest.raises(InvalidInputError, match="No column was recognised") as refusal:
        rows_of("users", Path(saved("Name,Lineitem sku\n#1,mug\n")))
    assert "products" not in str(refusal.value)


def test_a_stock_that_nobody_counts_and_a_status_in_numbers_hide_nothing():
    content = "sku,stock,status,expires\na,0,0,2001-01-01\nb,0,1,"
    output = matchtree(None, "import", "items", saved(content), "--dry-run")
    assert "Unavailable" not in output
    assert "in no list: 1 item" in output


def test_a_number_that_could_have_either_decimal_mark_is_pointed_out():
    output = matchtree(None, "import", "events", saved('user,item,price\nu,i,"1,299"'), "--dry-run")
    assert "point, as no --decimal says; first '1,299'" in output


def test_users_get_their_labels_and_keep_the_others(settings):
    output = matchtree(settings, "import", "users", saved("Customer ID,Name,Tier,Land\n7,Ada,gold,de\n"))
    assert "Loaded 1 user." in output
    matchtree(settings, "import", "users", saved("Customer ID,Tier\n7,tin\n"))
    assert read_user(settings, "7").labels == {"tier": ["tin"], "land": ["de"]}


def test_an_import_of_items_changes_only_what_its_cells_give(settings):
    stored = {"title": "Hat", "numbers": {"price": 9, "margin": 2}, "labels": {"brand": "ace", "size": "S"}}
    full = {"item_id": "full", "numbers": dict.fromkeys(map(str, range(MAX_MAP_KEYS)), 1)}
    upsert_items(
        settings, [full, *({"item_id": name} | stored for name in ("kept", "gone", "back", "restocked"))]
    )
    for name in ("gone", "back", "restocked"):
        with_store(settings, lambda store, name=name: store.delete_item(name))
    content = "item_id,price,brand,title,available\n"
    content += "kept,5,bolt,,\ngone,5,,,\nback,5,,Cap,\nrestocked,,,,yes\nfull,5,,,"
    output = matchtree(settings, "import", "items", saved(content))
    assert "Loaded 3 items.\nLeft out 1 row: deleted items" in output
    assert "line 6: numbers: with those that are stored" in output
    items = all_items(settings)
    assert items["kept"].numbers == {"price": 5, "margin": 2}
    assert items["kept"].labels == {"brand": ("bolt",), "size": ("S",)}
    assert [name for name, item in items.items() if item.deleted] == ["gone"]
    assert items["back"].numbers == {"price": 5}


def test_a_type_in_capitals_means_what_ours_does(settings):
    matchtree(settings, "import", "events", saved("user,item,type\nu,a,Dislike\n"))
    assert disliked_items(read_user(settings, "u")).keys() == {"a"}


def test_a_refund_finds_its_order_in_an_earlier_file(settings):
    header = "order,customer,sku,date,qty,type\n"
    matchtree(
        settings, "import", "events", saved(header + "1,ada,a,2024-01-01,2,buy\n2,ada,b,2024-01-02,1,buy")
    )
    output = matchtree(
        settings, "import", "events", saved(header + "1,,,2024-01-09,,refund\n7,,,2024-01-09,,refund")
    )
    assert "Left out 1 row: refunds of orders that are not known." in output
    returns = EventLog(settings).events().filter(type="return")
    assert returns.select("user_id", "item_id", "order_id", "quantity").rows() == [("ada", "a", "1", 2)]


def test_an_import_stops_before_the_disk_is_full(settings, monkeypatch):
    monkeypatch.setenv("MATCHTREE_MIN_FREE_DISK_MB", str(10**12))
    for _ in ("with no data folder", "with one"):
        with pytest.raises(UnavailableError, match=r"disk is full.*import the file again"):
            matchtree(settings, "import", "items", saved("sku\na\n"))
        assert not all_items(settings)
        settings.data_dir.mkdir(exist_ok=True)


def test_a_row_is_rejected_exactly_if_its_post_would_be():
    odd = [
        *({"type": "t" * length} for length in (64, 65, 66)),
        *({"timestamp": time} for time in ("1960-01-01", "2999-01-01", "2999-01-02")),
        *({"tags": [tag]} for tag in ("a", " ", "t" * 257)),
        *({"context": {"key": value}} for value in ("v" * 256, "v" * 257, ["a list"])),
        *({"tags": [f"{n:0256}" for n in range(count)]} for count in (32, 33)),
        *({"tags": ["\x01" * 256] * count} for count in (10, 11)),
    ]
    rows = [event(item=str(number)) | fields for number, fields in enumerate([{}, *odd])]
    _, rejections = read_rows(orjson.dumps(rows), "application/json", Event)
    found = rows_of("events", Path(saved("\n".join(map(json.dumps, rows)), "events.jsonl")))
    assert len(rejections) == 11
    assert [each for each in found if type(each) is tuple] == [
        (each.index + 1, each.reason) for each in rejections
    ]
