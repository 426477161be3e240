"""PostgreSQL changes.

The source reads a table of six columns, a tenth as large as the main input, from a server on the same cores. It takes
a snapshot, and later runs read changes that were committed in between. The CPU time is Eddy's alone.
"""

import json
from collections.abc import Iterator
from pathlib import Path

from common import Bench, Row, check, count_lines, format_rate_and_cpu
from services import run_postgres

JOB = Path(__file__).with_name("job.toml")
CREATE_TABLES = """
CREATE TABLE readings (seq bigint PRIMARY KEY, id text, ts timestamptz, value float8, site text, unit text);
CREATE TABLE copy (LIKE readings INCLUDING ALL);
INSERT INTO readings
    SELECT n, 'sensor-' || n % 10000, now() + n * interval '1 ms', n % 13000 / 100.0, 'eu-west-3', 'kPa'
    FROM generate_series(0, {row_count} - 1) n;
VACUUM ANALYZE readings;
"""
# Changes each row once: one in ten is deleted, and the others are updated.
CHANGE_ROWS = """
SET synchronous_commit = off;
DO $$ BEGIN FOR low IN 0..{row_count} - 1 BY {transaction_rows} LOOP
    UPDATE readings SET value = value + 1 WHERE seq >= low AND seq < low + {transaction_rows} AND seq % 10 > 0;
    DELETE FROM readings WHERE seq >= low AND seq < low + {transaction_rows} AND seq % 10 = 0;
    COMMIT;
END LOOP; END $$;
CHECKPOINT;
"""


def run(bench: Bench) -> Iterator[Row]:
    row_count = bench.records // 10
    with run_postgres(wal_level="logical") as (url, run_sql):
        copy_sink = {"type": "postgres", "inputs": ["readings"], "url": url, "table": "copy", "upsert": ["seq"]}
        copy_flag = (
            "--set=sinks.out={" + ", ".join(f"{name} = {json.dumps(value)}" for name, value in copy_sink.items()) + "}"
        )
        for destination, transaction_rows, flags in [
            ("a file", 1000, []),
            ("a file", 1, []),
            ("a table", 1000, [copy_flag]),
        ]:
            run_sql("DROP TABLE IF EXISTS readings, copy;" + CREATE_TABLES.format(row_count=row_count))
            snapshot = bench.run_eddy(JOB, *flags, DATABASE_URL=url)
            run_sql(CHANGE_ROWS.format(row_count=row_count, transaction_rows=transaction_rows))
            changes = bench.run_eddy(JOB, *flags, resume=True, DATABASE_URL=url)
            if flags:
                differences = "(TABLE readings EXCEPT TABLE copy) UNION ALL (TABLE copy EXCEPT TABLE readings) LIMIT 1"
                check(not run_sql(differences), "the copy differs from the table")
            else:
                check(count_lines(bench.output) == 2 * row_count, f"{bench.output} lacks rows")
            if transaction_rows > 1:
                yield Row(f"A snapshot, to {destination}", format_rate_and_cpu(snapshot))
            yield Row(
                f"Changes, {transaction_rows:,} in each transaction, to {destination}", format_rate_and_cpu(changes)
            )
