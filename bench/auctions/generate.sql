-- DuckDB views of an auction site's events, after the Nexmark benchmark. `event_count` must be set.
-- Of every 50 events, 1 is a person, 3 are auctions and 46 are bids. There are 10 events in each millisecond.

-- A pseudo-random integer below `bound`. `stream` makes the draws for one event independent.
CREATE MACRO draw(seq, stream, bound) AS (hash(seq * 16 + stream) % bound::UBIGINT)::BIGINT;

SET VARIABLE letters = (
  SELECT string_agg(substr('etaoin shrdlu cmfwyp vbgkqjxz', 1 + draw(position, 0, 29), 1), '' ORDER BY position)
  FROM range(1024) AS positions(position)
);

-- From half of `max_length` characters up to it.
CREATE MACRO draw_text(seq, stream, max_length) AS
  substr(getvariable('letters'), 1 + draw(seq, stream, 700), max_length // 2 + draw(seq, stream + 1, max_length // 2));

-- The current hot id for `hot_percent` of the events, and otherwise one of the latest `active_count` ids.
CREATE MACRO draw_id(seq, stream, latest_id, hot_percent, active_count) AS
  CASE WHEN draw(seq, stream, 100) < hot_percent THEN latest_id - latest_id % 100
  ELSE greatest(0, latest_id - draw(seq, stream + 1, active_count)) END;

CREATE VIEW events AS
SELECT seq, seq % 50 AS phase, 1700000000000 + seq // 10 AS ts, seq // 50 AS latest_person,
  seq // 50 * 3 + least(seq % 50, 3) - 1 AS latest_auction, pow(10, 2 + draw(seq, 0, 600000) / 1e5)::BIGINT AS price
FROM range(getvariable('event_count')) AS numbers(seq);

CREATE VIEW persons AS
SELECT latest_person AS id, draw_text(seq, 1, 20) AS name,
  ['Austin', 'Denver', 'Chicago', 'Las Vegas', 'Salt Lake City', 'Boston'][1 + draw(seq, 3, 6)] AS city,
  ['TX', 'CO', 'IL', 'NV', 'UT', 'MA'][1 + draw(seq, 3, 6)] AS state, ts, draw_text(seq, 4, 160) AS extra
FROM events WHERE phase = 0;

CREATE VIEW auctions AS
SELECT latest_auction AS id, draw_text(seq, 1, 20) AS item, draw_text(seq, 3, 100) AS description, price AS reserve,
  draw_id(seq, 5, latest_person, 75, 1000) AS seller, 10 + draw(seq, 7, 5) AS category, ts, draw_text(seq, 8, 320) AS extra
FROM events WHERE phase BETWEEN 1 AND 3;

CREATE VIEW bids AS
SELECT seq, draw_id(seq, 1, latest_auction, 50, 100) AS auction, draw_id(seq, 3, latest_person, 75, 1000) AS bidder,
  price, ['app', 'browser', 'reseller', 'phone'][1 + draw(seq, 5, 4)] AS channel,
  concat('https://example.org/lot?id=', auction, if(draw(seq, 6, 2) = 0, '&campaign=' || draw(seq, 7, 10000), '')) AS url,
  ts, draw_text(seq, 8, 90) AS extra
FROM events WHERE phase > 3;
