SELECT auction, UPPER(channel) AS channel, REGEXP_EXTRACT(url, 'campaign=([0-9]+)', 1) AS campaign
FROM bids
WHERE url LIKE '%campaign=%'
