"""Generates the auction events, and compares the jobs' outputs. DuckDB does both."""

import importlib
import sys
import tempfile
from pathlib import Path
from typing import Any

from common import CACHE, count_lines, load_into_page_cache, pip_install

DUCKDB_VERSION = "2.0.1"
TABLES = ("persons", "auctions", "bids")
#: A directory with the bids in two files, as in a topic that is partitioned by bidder.
PARTITIONED_BIDS = "partitioned-bids"


def connect_duckdb() -> Any:
    sys.path.append(str(pip_install(f"duckdb-{DUCKDB_VERSION}", f"duckdb=={DUCKDB_VERSION}")))
    database = importlib.import_module("duckdb").connect()
    database.execute("SET enable_progress_bar = false")
    return database


def prepare_dataset(event_count: int) -> Path:
    """Returns a directory with a JSON Lines file for each table, in event-time order. It is generated on first use."""
    directory = CACHE / "inputs" / f"auctions-{event_count}"
    if not directory.exists():
        directory.parent.mkdir(parents=True, exist_ok=True)
        partial = Path(tempfile.mkdtemp(dir=directory.parent))
        (partial / PARTITIONED_BIDS).mkdir()
        queries = {table: f"FROM {table}" for table in TABLES}
        for index in range(2):
            queries[f"{PARTITIONED_BIDS}/{index}"] = f"FROM bids WHERE (bidder + bidder // 100) % 2 = {index}"
        with connect_duckdb() as database:
            database.execute(f"SET VARIABLE event_count = {event_count}")
            database.execute(Path(__file__).with_name("generate.sql").read_text())
            for name, query in queries.items():
                database.execute(f"COPY ({query}) TO ? (FORMAT json)", [f"{partial / name}.jsonl"])
        partial.rename(directory)
    # Loads the files into the page cache, which the first run would otherwise pay for.
    for path in directory.rglob("*.jsonl"):
        count_lines(path)
    return directory


def compute_digest(paths: list[Path]) -> tuple[int, int]:
    """The row count of some JSON Lines files, and a hash of their values that ignores the order of the rows."""
    query = "SELECT count(*), sum(hash(row)) FROM read_json(?, format = 'newline_delimited') AS row"
    with connect_duckdb() as database:
        row_count, hash_sum = database.execute(query, [[str(path) for path in paths]]).fetchone()
    return row_count, hash_sum


def load_dataset(dataset: Path, is_partitioned: bool = False) -> None:
    """Loads the files that a run reads into the page cache."""
    bids = list((dataset / PARTITIONED_BIDS).iterdir()) if is_partitioned else [dataset / "bids.jsonl"]
    load_into_page_cache(bids + [dataset / f"{table}.jsonl" for table in TABLES if table != "bids"])
