"""How much to bake in the week after the newest sales."""

import numpy as np
import pandas as pd

from .weekdays import usual


def next_week(demand: pd.DataFrame, products: pd.DataFrame) -> pd.DataFrame:
    demand = demand.assign(day=pd.to_datetime(demand["day"]), wanted=demand["wanted"].astype(float))
    days = pd.date_range(demand["day"].max() + pd.Timedelta(days=1), periods=7)
    week = pd.DataFrame({"day": days.date, "weekday": days.weekday}).merge(usual(demand)).merge(products)
    week["bake"] = np.ceil(week["wanted"] / week["per_tray"]).astype(int) * week["per_tray"]
    return week[["day", "product", "bake"]].sort_values(["day", "product"])
