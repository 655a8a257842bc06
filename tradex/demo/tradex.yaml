# The TradeX demo: two years of an invented coffee chain's sales.
#
# Change anything here, or drop another file under data/, then type `tradex run`.
# Only what the change touches is worked out again.

project: coffee
timezone: UTC
shards: 2

# Datasets say where the rows come from.
datasets:
  transactions:
    source: {files: data/transactions/*.csv}
    event_time: created_at
    key: [transaction_id]        # a sale that is sent twice counts once
    columns: {final_amount: decimal(2), user_id: integer}   # decimals keep sums exact
  transaction_items:             # no key: two equal lines on a receipt are two sales
    source: {files: data/transaction_items/*.csv}
    event_time: created_at
    columns: {subtotal: decimal(2)}

  # A feed of changes: each row is the new state of an order, and the newest wins in whatever order they come.
  catering:
    source: {files: data/catering/*.csv}
    load: upsert
    key: [order_id]
    newest_by: changed_at
    delete_when: status == "deleted"
    event_time: day
    columns: {amount: decimal(2)}

  # A table with no event_time is a lookup table, for joins.
  stores: {source: {files: data/stores.csv}, key: [store_id]}
  menu_items: {source: {files: data/menu_items.csv}, key: [item_id]}
  users: {source: {files: data/users*.csv}, key: [user_id]}

  # Each number column of a series dataset is a series. This file has one, PRICES.
  price_index:
    kind: series
    source: {files: data/price_index.csv}

# Filters are conditions on a row. Results that begin with the same ones share that work.
filters:
  year: 2024 <= year(created_at) <= 2025
  hour: time("06:00") <= time(created_at) <= time("23:00")
  amount: final_amount >= 75

# Aggregators group rows and measure each group.
aggregators:
  products:
    from: transaction_items
    filters: [year]
    by: {year_month: year_month(created_at), item_id: item_id}
    measures: {sellings_qty: sum(quantity), profit_sum: sum(subtotal)}
  tpv:                           # total payment value
    from: transactions
    filters: [year, hour]
    by: {year_half: year_half(created_at), store_id: store_id}
    measures: {tpv: sum(final_amount)}
  purchases:
    from: transactions
    filters: [year]
    by: [store_id, user_id]
    measures: {purchases_qty: count()}
  days:
    from: transactions
    by: {day: date(created_at)}
    measures: {total: sum(final_amount)}

# Reports are the tables that people read. Try `tradex show store_tpv`.
reports:
  large_sales:
    description: Sales of 75 or more, in opening hours
    from: transactions
    filters: [year, hour, amount]
    select: [transaction_id, final_amount]
  best_sellers:
    description: The drink that sold most, each month
    from: products
    top: {n: 1, by: sellings_qty, per: [year_month]}
    join: {menu_items: item_id}
    select: [year_month, item_name, sellings_qty]
  top_earners:
    description: The drink that earned most, each month
    from: products
    top: {n: 1, by: profit_sum, per: [year_month]}
    join: {menu_items: item_id}
    select: [year_month, item_name, profit_sum]
  store_tpv:
    description: What each store took, each half year
    from: tpv
    join: {stores: store_id}
    select: [year_half, store_name, tpv]
  top_customers:
    description: The three most frequent customers of each store
    from: purchases
    where: not is_null(user_id)
    top: {n: 3, by: purchases_qty, per: [store_id]}
    join: {stores: store_id, users: user_id}
    select: [store_name, birthdate, purchases_qty]
  daily_sales:
    description: What the chain took, each day
    from: days
    order_by: [day]
    series: {time: day, code: SALES, value: total}   # also published as a series, for the metrics
  catering_days:                 # plain SQL is redone only for the periods that changed
    description: Catering orders, each day
    sql: SELECT day, count(*) AS orders, sum(amount) AS total FROM catering GROUP BY day ORDER BY day

# Metrics are formulas over series. Try `tradex plot real_monthly_sales`.
metrics:
  sales_trend:
    description: Daily sales, averaged over four weeks
    expression: round(sma(SALES, 28), 2)
  real_monthly_sales:
    description: Monthly sales at the prices of July 2023
    expression: round(resample(SALES, "month", "sum") / PRICES * 100, 2)
