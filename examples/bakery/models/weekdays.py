"""What is usual for each day of the week."""

import pandas as pd

WEEKS = 3


def usual(demand: pd.DataFrame) -> pd.DataFrame:
    """Each product's median on each weekday, over the last few weeks."""
    recent = demand[demand["day"] > demand["day"].max() - pd.Timedelta(weeks=WEEKS)]
    return recent.groupby(["product", recent["day"].dt.weekday.rename("weekday")], as_index=False)["wanted"].median()
