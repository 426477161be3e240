SELECT bids.auction, bids.price, persons.name, persons.state
FROM bids
JOIN persons FOR SYSTEM_TIME AS OF bids.row_time ON bids.bidder = persons.id
