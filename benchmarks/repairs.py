"""What it costs to mend a table's past, beside one more day."""

from collections.abc import Callable, Iterator
from datetime import timedelta
from functools import partial
from pathlib import Path

import yaml

from benchmarks.harness import TRADEX, Bench, Contender, Measurement, Result, measure, run
from benchmarks.shop import TRANSACTIONS, Shop
from tests.support.sales import project_text
from tradex.demo.sales import FIRST_DAY

_OLD_DAY = FIRST_DAY + timedelta(200)
_LATE_ROWS = 100


class _Repairs:
    """A shop with its history loaded, and the things that can be done to it once in each round."""

    def __init__(self, bench: Bench, transactions: int) -> None:
        self.shop, self._days = Shop.of_size(bench, transactions), 0
        self.sales = self.shop.folder / "data/transactions"
        self._narrow: dict[Path, str] = {}
        self._set_window(None)
        self.shop.tradex_from_nothing()

    def _set_window(self, window: str | None) -> None:
        project = yaml.safe_load(project_text())
        project["datasets"]["transactions"] |= {"reprocess_window": window} if window else {}
        (self.shop.folder / "tradex.yaml").write_text(yaml.safe_dump(project))

    def _tradex(self, *arguments: str) -> Measurement:
        return measure(TRADEX, "-C", self.shop.folder, *arguments)

    def _add_day(self) -> str:
        self._days += 1
        return self.shop.add_day(self._days - 1)

    def _load_late_file(self, name: str) -> None:
        """Some sales of a day long past, under new ids."""
        header, *rows = min(self.sales.iterdir()).read_text()[: 1 << 16].splitlines()[: _LATE_ROWS + 1]
        day = rows[0].split(",")[header.split(",").index("created_at")][:10]
        late = (f"{name}-{row.replace(day, str(_OLD_DAY))}" for row in rows if day in row)
        (self.sales / f"{name}.csv").write_text("\n".join([header, *late, ""]))
        run(TRADEX, "-C", self.shop.folder, "run")

    def one_more_day(self, _round: int) -> Measurement:
        self._add_day()
        return self.shop.tradex()

    def backfill(self, _round: int) -> Measurement:
        return self._tradex("backfill", "transactions", "--from", str(_OLD_DAY), "--to", str(_OLD_DAY))

    def held_backfill(self, number: int) -> Measurement:
        self._set_window("30d")
        self._load_late_file(f"held{number}")
        self._set_window(None)
        return self.backfill(number)

    def retraction(self, number: int) -> Measurement:
        self._load_late_file(name := f"wrong{number}")
        (self.sales / f"{name}.csv").unlink()
        return self._tradex("retract", "transactions", f"{name}.csv")

    def new_column(self, number: int) -> Measurement:
        [path] = self.sales.glob(f"*{self._add_day()}*")
        header, *rows = path.read_text().splitlines()
        names = "".join(f",extra{place}" for place in range(number + 1))
        path.write_text("\n".join([header + names, *(row + ",x" * (number + 1) for row in rows), ""]))
        self._narrow[path] = "\n".join([header, *rows, ""])
        return self.shop.tradex()

    def check(self) -> None:
        # The peer reads files of one shape.
        for path, text in self._narrow.items():
            path.write_text(text)
        self.shop.check()


def repairs(bench: Bench) -> Iterator[Result]:
    """A backfill of one day, a small retraction and a new column, at the usual size and at ten times that."""
    sizes = [bench.scaled(TRANSACTIONS * factor) for factor in (1, 10)]
    usual, large = (_Repairs(bench, size) for size in sizes)
    works: dict[str, Callable[[_Repairs, int], Measurement]] = {
        "Backfill of one day": _Repairs.backfill,
        "Small retraction": _Repairs.retraction,
        "Backfill of one day with held rows": _Repairs.held_backfill,
        "One more day with a new column": _Repairs.new_column,
    }
    for work, repair in works.items():
        contenders = [
            Contender(f"TradeX, {sizes[0]:,} transactions", partial(repair, usual)),
            Contender("TradeX, one more day", usual.one_more_day, 2),
            Contender(f"TradeX, {sizes[1]:,} transactions", partial(repair, large)),
            Contender("TradeX, one more day on those", large.one_more_day),
        ]
        yield bench.race(work, contenders, None)
    usual.check()
    large.check()
