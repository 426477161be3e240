SELECT auction, bidder, price * 0.908E0 AS price, ts, extra FROM bids
