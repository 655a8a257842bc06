"""The values that go into the Python API and come out, as pandas and NumPy users have them."""

from datetime import UTC, datetime
from enum import Enum

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from tradex import Project, TradexError

PROJECT = """
    datasets:
      sales: {event_time: day, key: [id]}
    reports:
      largest: {from: sales, top: {n: 1, by: id}, select: [id]}
"""
SALES = pa.table({"id": [1, 2], "day": ["2024-01-01"] * 2, "card": [2**53 + 1, None]})


@pytest.fixture
def shop(site):
    site.configure(PROJECT)
    return site


@pytest.mark.parametrize("named", [np.str_, lambda name: Enum("Names", {"ONE": name}, type=str).ONE])
def test_subclasses_of_str_datetime_and_bool_stand_for_their_values(shop, named):
    project = shop.project(clock=lambda: pd.Timestamp("2024-06-01 02:00", tz="Europe/Berlin"))
    project.write(named("sales"), SALES)
    project.run(named("largest"), client_id=named("me"))
    project.backfill(named("sales"), reset_cursor=np.False_)
    project.backfill(named("largest"), reset_cursor=0)
    assert project.read(named("largest"))["id"].tolist() == [2]
    versions = shop.cli("versions", "sales", "--format", "json").json()
    assert min(version["version"] for version in versions) == "v20240601_000000_000000"


@pytest.mark.parametrize(
    ("call", "said"),
    [
        (lambda shop: Project(None), "None is not a folder"),
        (lambda shop: shop.project().read(None), "A name must be text, not None"),
        (lambda shop: shop.project().run(["sales"]), r"A name must be text, not \['sales'\]"),
        (lambda shop: shop.project().run(client_id=5), "client_id must be text, not 5"),
        (lambda shop: shop.project(clock=datetime.now(UTC)), "The clock is .* Give a function"),
        (lambda shop: shop.project(clock=datetime.now).write("sales", SALES), "The clock returned .* a time zone"),
    ],
)
def test_a_wrong_argument_is_named(shop, call, said):
    with pytest.raises(TradexError, match=said):
        call(shop)


def test_a_long_integer_beside_a_blank_is_read_and_written_back_exactly(shop):
    project = shop.project()
    project.write("sales", SALES)
    frame = project.read("sales")
    assert (frame["id"].dtype, frame["card"].dtype, frame["card"][0]) == ("int64", "Int64", 2**53 + 1)
    project.write("sales", frame)
    assert project.read_arrow("sales")["card"].equals(SALES["card"])
