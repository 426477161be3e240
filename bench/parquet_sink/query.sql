SELECT seq, auction, bidder, price, url, ts, extra, channel FROM bids
