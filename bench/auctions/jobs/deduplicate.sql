WITH ranked AS (
  SELECT auction, bidder, price, ROW_NUMBER() OVER (PARTITION BY bidder, auction ORDER BY arrival_time) AS row_rank
  FROM bids
)
SELECT auction, bidder, price FROM ranked WHERE row_rank = 1
