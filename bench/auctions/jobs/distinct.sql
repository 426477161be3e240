SELECT COUNT(*) AS bid_count, COUNT(DISTINCT bidder) AS bidder_count, COUNT(DISTINCT auction) AS auction_count
FROM TABLE(TUMBLE(TABLE bids, DESCRIPTOR(row_time), INTERVAL '1' DAY))
GROUP BY window_start, window_end
