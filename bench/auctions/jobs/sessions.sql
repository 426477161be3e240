SELECT bidder, COUNT(*) AS bid_count
FROM bids
GROUP BY bidder, SESSION(row_time, INTERVAL '10' SECONDS)
