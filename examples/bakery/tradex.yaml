# A bakery's daily sales: SQL files, and a Python model that says how much to bake next week. After `tradex run`, try:
#
#   tradex show next_week
#
# Then change WEEKS in models/weekdays.py, and see what `tradex plan` makes of it.

include: [models/*.sql]

datasets:
  sales: {source: {files: data/sales.csv}, event_time: day, key: [day, product]}
  products: {source: {files: data/products.csv}, key: [product]}

reports:
  demand:
    key: [day, product]
    checks:
      - {references: {products: product}}
  next_week:
    python: models/forecast.py:next_week
    inputs: [demand, products]
    key: [day, product]
    checks: [bake > 0]
