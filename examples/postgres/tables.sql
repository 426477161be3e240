CREATE TABLE readings (sensor text NOT NULL, at timestamptz NOT NULL, kpa double precision NOT NULL);
CREATE TABLE latest (sensor text PRIMARY KEY, at timestamptz NOT NULL, kpa double precision NOT NULL);
