WITH counts AS (
  SELECT auction, COUNT(*) AS bid_count, window_start, window_end
  FROM TABLE(HOP(TABLE bids, DESCRIPTOR(row_time), INTERVAL '2' SECONDS, INTERVAL '10' SECONDS))
  GROUP BY auction, window_start, window_end
), ranked AS (
  SELECT *, ROW_NUMBER() OVER (PARTITION BY window_start, window_end ORDER BY bid_count DESC, auction) AS row_rank
  FROM counts
)
SELECT auction, bid_count FROM ranked WHERE row_rank <= 1
