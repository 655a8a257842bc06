-- On a day that sold out, more could have been sold.
SELECT day, product, sold * CASE WHEN sold = baked THEN {{ var("sold_out_factor", 1.1) }} ELSE 1 END AS wanted
FROM {{ ref("sales") }}
