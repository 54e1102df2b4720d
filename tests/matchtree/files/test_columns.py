import pytest

from matchtree.files.options import ImportOptions
from matchtree.files.source import open_source
from matchtree_core.schema.errors import InvalidInputError
from tests.matchtree.files.tables import ms

EVENT = {"user_id": "u", "item_id": "i", "type": "view", "timestamp": 1_700_000_000_000}


@pytest.mark.parametrize(
    "header",
    [
        "userId,movieId,timestamp",
        "Customer ID,product_id,Order Date",
        "USER_ID,ITEM_ID,TIMESTAMP",
        "user_id:token,item_id:token,timestamp:float",
        "reviewerID,asin,unixReviewTime",
    ],
)
def test_the_usual_names(read, header):
    assert read(f"{header}\nu,i,1700000000.0") == [EVENT]


def test_the_likeliest_column_wins_and_an_order_id_is_no_event_id(read):
    assert read("order_id,Product,SKU,Email,Customer ID,date\n9,Mug,i,a@b,u,1700000000") == [
        EVENT | {"order_id": "9", "type": "purchase"}
    ]


def test_map_overrides_by_name_or_number_and_leaves_out(read):
    pairs = ["user=buyer", "item_id=3", "type=", "context.device=Via"]
    assert read("Report\nuser,Buyer,what,type,time,Via\nx,u,i,shoe,1700000000,phone", map=pairs) == [
        EVENT | {"context": {"device": "phone"}}
    ]


@pytest.mark.parametrize("top", ["Kunde,Artikel", "Bericht\nKunde,Artikel"])
def test_a_row_that_holds_the_numbers_given_to_map_is_no_header(read, top):
    rows = read(f"{top}\n2,1\n7,300", map=["user_id=1", "item_id=2"])
    assert [(row["user_id"], row["item_id"]) for row in rows] == [("2", "1"), ("7", "300")]


@pytest.mark.parametrize("top", ["", "user_id;item_id;shelf;timestamp\n"])
def test_columns_names_a_file_with_no_header_or_renames_one(read, top):
    assert read(f"{top}u;i;3;1700000000", columns="user,item,-,time", type="buy") == [EVENT | {"type": "buy"}]


@pytest.mark.parametrize(
    ("content", "options", "cause"),
    [
        ("1,2,3\n4,5,6", {}, "--map user_id=COLUMN.*--columns"),
        ("2,1,3\n4,5,6", {"map": ["user_id=1", "item_id=2"]}, "looks like data.*--columns"),
        ("Nr,Name,Art\n1,Mug,a|b|c|d|e\n2,Pot,a", {}, "among 'Nr', 'Name', 'Art'"),
        ("user,item,item\nu,i,j", {}, "both called 'item'.*--map item_id=3"),
        ("user,item\nu,i", {"map": ["user_id=Buyer"]}, "'Buyer', which is not among 'user', 'item'"),
        ("user,item\nu,i", {"map": ["colour=item"]}, "The fields are user_id"),
        ("user,item\nu,i", {"min_value": 3}, "needs a rating column"),
    ],
)
def test_an_unclear_mapping_names_the_flag(read, content, options, cause):
    with pytest.raises(InvalidInputError, match=cause):
        read(content, **options)


def test_min_value_drops_low_ratings_and_keeps_rows_with_none(read):
    *kept, bad = read("user;item;rating\nu;a;3,5\nu;b;4\nu;c;\nu;d;4,5\nu;e;good", min_value=4)
    assert [row["item_id"] for row in kept] == ["b", "c", "d"]
    assert bad == (6, "value: must be a number")


def test_tag_rows_with_a_date_in_three_columns(read):
    assert read(
        "userID\tartistID\ttagID\tday\tmonth\tyear\n2\t5\t13\t1\t4\t2009\n2\t5\t\t1\t4\t2009", "tags"
    ) == [
        {"user_id": "2", "item_id": "5", "type": "tag", "tags": ["13"], "timestamp": ms("2009-04-01T00:00")},
        (3, "tags: is empty"),
    ]


@pytest.mark.parametrize(
    ("content", "options"),
    [
        ("id,genres\n1,Action | Comedy|", {}),
        ("id,genres\n1,Action/Comedy", {"split": "/"}),
        ("id,genres\n1,\"['Action', 'Comedy']\"", {}),
        ('id,genres\n1,"[""Action"",""Comedy""]"', {}),
        ("item_id:token\tclass:token_seq\n1\tAction Comedy", {}),
        ("ITEM_ID,CATEGORY_L1,CATEGORY_L2\n1,Action,Comedy", {}),
    ],
)
def test_lists(read, content, options):
    assert read(content, "items", **options) == [{"item_id": "1", "categories": ["Action", "Comedy"]}]


def test_an_items_fields_and_its_empty_cells(read):
    content = "SKU,Name,Vendor,labels.size,Image Src,Availability\n1,Mug,acme,S|M,m.png,Out of stock\n2,,,,,"
    labels = {"brand": ["acme"], "size": ["S", "M"]}
    assert read(content, "items") == [
        {"item_id": "1", "title": "Mug", "labels": labels, "image_url": "m.png", "available": False},
        {"item_id": "2"},
    ]


@pytest.mark.parametrize(("address", "is_told"), [("Ada@example.com", True), ("ada@example.com", False)])
def test_the_report_says_when_an_address_was_put_in_lower_case(tmp_path, address, is_told):
    path = tmp_path / "orders.csv"
    path.write_text(f"Email,SKU\n{address},mug\n")
    with open_source("events", path, ImportOptions()) as source:
        assert any("lower case" in note for note in source.notes) == is_told
