SELECT bids.auction, bids.price, auctions.item, auctions.seller
FROM bids, auctions
WHERE bids.auction = auctions.id
  AND auctions.category = 10
  AND auctions.row_time BETWEEN bids.row_time - INTERVAL '60' SECONDS AND bids.row_time + INTERVAL '1' SECOND
