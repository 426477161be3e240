//! Parquet's types, against DuckDB and PyArrow.

use serde_json::json;

use super::{assert_causes, list_files, run_copy_job};
use crate::duckdb::run_python;
use crate::harness::{Dir, readings};

/// Writes random tables with both tools, in several codecs and encodings.
const WRITE_TABLES: &str = r#"
import datetime, decimal, random
pa, dice = pyarrow, random.Random(1)
decimal.getcontext().prec = 50

def draw(type):
    if dice.random() < 0.15: return None
    if pa.types.is_boolean(type): return dice.random() < 0.5
    if pa.types.is_integer(type):
        low = -2 ** (type.bit_width - 1) if pa.types.is_signed_integer(type) else 0
        return dice.randrange(low, low + 2 ** type.bit_width)
    if pa.types.is_floating(type): return dice.uniform(-1e6, 1e6)
    if pa.types.is_decimal(type):
        return decimal.Decimal(dice.randrange(1 - 10 ** type.precision, 10 ** type.precision)).scaleb(-type.scale)
    if pa.types.is_date(type): return dice.randrange(-100_000, 100_000)
    if pa.types.is_timestamp(type): return dice.randrange(-10 ** 15, 10 ** 15)
    if pa.types.is_binary(type): return dice.randbytes(dice.randrange(5))
    if pa.types.is_string(type): return "".join(dice.choices('ab"\n\\é😀', k=dice.choice([0, 3, 80])))
    if pa.types.is_map(type): return [(f"k{index}", draw(type.item_type)) for index in range(dice.randrange(3))]
    if pa.types.is_list(type): return [draw(type.value_type) for _ in range(dice.randrange(4))]
    return {field.name: draw(field.type) for field in type}

point = pa.struct({"x": pa.float64(), "tags": pa.list_(pa.string()), "price": pa.decimal128(12, 4)})
types = [pa.bool_(), pa.int8(), pa.int16(), pa.int32(), pa.int64(), pa.uint8(), pa.uint16(), pa.uint32(), pa.uint64(),
    pa.float32(), pa.float64(), pa.string(), pa.binary(), pa.date32(), pa.timestamp("us", "UTC"), pa.decimal128(5, 2),
    pa.decimal128(18, 0), pa.decimal128(38, 10), point, pa.list_(point), pa.list_(pa.list_(pa.int64())),
    pa.map_(pa.string(), point), pa.struct({"inner": pa.struct({"at": pa.date32()})})]
columns = {f"c{index}": pa.array([draw(type) for _ in range(600)], type) for index, type in enumerate(types)}
table = pa.table({"id": range(600), **columns})
encodings = {"c4": "DELTA_BINARY_PACKED", "c10": "BYTE_STREAM_SPLIT", "c11": "DELTA_BYTE_ARRAY"}
os.mkdir("by-pyarrow"); os.mkdir("by-duckdb")
for index, codec in enumerate(["snappy", "zstd", "gzip", "lz4", "none", "snappy"]):
    pyarrow.parquet.write_table(table.slice(index * 100, 100), f"by-pyarrow/{index}.parquet", compression=codec,
        row_group_size=37, data_page_size=200, write_batch_size=10, use_dictionary=index % 2 == 0,
        column_encoding=None if index % 2 == 0 else encodings, data_page_version=["1.0", "2.0"][index // 3])
for index in range(2):
    rows = f"from 'by-pyarrow/*.parquet' where id // 300 = {index} order by id"
    duckdb.sql(f"copy ({rows}) to 'by-duckdb/{index}.parquet'")
"#;

const COMPARE_TABLES: &str = r#"
expected = pyarrow.parquet.read_table("by-pyarrow")
for directory in ["from-pyarrow", "from-duckdb"]:
    actual = pyarrow.parquet.read_table(directory)
    assert actual.schema.types == expected.schema.types, (actual.schema, expected.schema)
    assert actual.to_pylist() == expected.to_pylist(), directory
    differences = duckdb.sql(f"from '{directory}/*.parquet' except all from 'by-pyarrow/*.parquet'").fetchall()
    assert not differences and duckdb.sql(f"from '{directory}/*.parquet'").shape[0] == 600

for name in glob.glob("from-duckdb/*.parquet"):
    file = pyarrow.parquet.ParquetFile(name)
    assert file.metadata.num_row_groups == 1
    table = file.read()
    for index in range(19):
        statistics, column = file.metadata.row_group(0).column(index).statistics, table.column(index)
        values = column.drop_null().to_pylist()
        assert statistics.null_count == column.null_count, index
        assert statistics.min <= min(values) and statistics.max >= max(values), index
        assert pyarrow.types.is_string(column.type) or (statistics.min, statistics.max) == (min(values), max(values)), index
"#;

#[test]
fn files_of_duckdb_and_pyarrow_are_copied_with_their_types_and_statistics() {
    let dir = Dir::new();
    run_python(&dir, WRITE_TABLES);
    assert_causes(
        &run_copy_job(&dir, "path = 'by-pyarrow'\nformat = 'parquet'", "path = 'from-pyarrow/rows.parquet'"),
        &[],
    );
    assert_eq!(list_files(&dir, "from-pyarrow", false).len(), 1);
    // A small `max_bytes` makes small blocks, whose pages and statistics are merged.
    let sink = "path = 'from-duckdb/rows.parquet'\ncompression = 'zstd'\nroll.max_bytes = '100KiB'";
    assert_causes(&run_copy_job(&dir, "path = 'by-duckdb/*.parquet'", sink), &[]);
    run_python(&dir, COMPARE_TABLES);
}

#[test]
fn types_with_no_counterpart_are_converted_or_rejected_by_name() {
    let dir = Dir::new();
    run_python(
        &dir,
        r#"
duckdb.sql("""copy (select time '14:30:00.5' as clock, uuid '00112233-4455-6677-8899-aabbccddeeff' as id,
    timestamp_ns '1969-12-31 23:59:59.999999999' as nanos, timestamp_ms '2024-05-31 14:30:00.123' as millis,
    map {7: 'seven'} as names, '{"a": [1]}'::json as document, -0.05::decimal(4,2) as price, date '2024-05-31' as day,
    interval 1 day as span) to 'in.parquet'""")
legacy = pyarrow.table({"at": pyarrow.array([1717165800], pyarrow.timestamp("s")), "empty": [None]})
pyarrow.parquet.write_table(legacy, "int96.parquet", use_deprecated_int96_timestamps=True)
"#,
    );
    let schema = "schema = { clock = 'text', id = 'text', nanos = 'timestamp', millis = 'timestamp', \
                  names = 'map(text, text)', document = 'json', price = 'decimal(9,3)', day = 'date', absent = 'bigint' }";
    assert_causes(&run_copy_job(&dir, &format!("path = 'in.parquet'\n{schema}"), "path = 'out.jsonl'"), &[]);
    let expected = r#"{"clock":"14:30:00.5","id":"00112233-4455-6677-8899-aabbccddeeff","nanos":"1969-12-31T23:59:59.999999Z","millis":"2024-05-31T14:30:00.123Z","names":{"7":"seven"},"document":{"a": [1]},"price":-0.050,"day":"2024-05-31","absent":null}"#;
    assert_eq!(dir.read("out.jsonl").trim_end(), expected);
    run_copy_job(&dir, "path = 'int96.parquet'", "path = 'int96.jsonl'");
    assert_eq!(dir.json("int96.jsonl"), [json!({ "at": "2024-05-31T14:30:00Z", "empty": null })]);
    dir.eddy("run job.toml --fresh --set sources.in.path=in.parquet").run().exits(1).says("`span`").says("INTERVAL");
}

#[test]
fn row_that_does_not_fit_the_sink_schema_is_an_error_record() {
    let dir = Dir::new();
    let rows = [
        r#"{"id":1,"price":12.5,"day":"2024-05-31","at":1717165800000,"user":{"tags":["a",null]},"items":[{"n":255}],"other":0}"#,
        r#"{"id":2,"price":"-1e2","at":0,"user":null,"items":[]}"#,
        r#"{"at":0}"#,
        r#"{"id":4,"at":0,"price":0.125}"#,
        r#"{"id":5,"at":0,"price":1000}"#,
        r#"{"id":6,"at":0,"day":"2023-02-29"}"#,
        r#"{"id":7,"at":0,"user":{"tags":[1]}}"#,
        r#"{"id":8,"at":0,"items":[{"n":256}]}"#,
    ];
    dir.write("in.jsonl", rows.join("\n"));
    let sink = "path = 'out.parquet'\nschema = { id = 'bigint not null', price = 'decimal(5,2)', day = 'date', \
                at = 'timestamp', user = { tags = 'text[]' }, items = [{ n = 'u8' }] }";
    let causes = run_copy_job(&dir, "path = 'in.jsonl'\ntime = { field = 'at', format = 'unix-ms' }", sink);
    assert_causes(&causes, &["`id`", "found 0.125", "found 1000", "`day`", "`user.tags[0]`", "`items[0].n`"]);
    run_copy_job(&dir, "path = 'out.parquet'", "path = 'out.jsonl'");
    let expected = [
        r#"{"id":1,"price":12.50,"day":"2024-05-31","at":"2024-05-31T14:30:00Z","user":{"tags":["a",null]},"items":[{"n":255}]}"#,
        r#"{"id":2,"price":-100.00,"day":null,"at":"1970-01-01T00:00:00Z","user":null,"items":[]}"#,
    ];
    assert_eq!(dir.read("out.jsonl").lines().collect::<Vec<_>>(), expected);
}

#[test]
fn source_schema_reads_decimals_and_dates_for_expressions() {
    let dir = Dir::with_job(
        r#"
        steps.select = { type = "convert", inputs = ["in"], select = "price, price * 2 as doubled, day, year(day) as year" }
        sinks.out = { type = "file", inputs = ["select"], path = "out.jsonl" }
        [sources.in]
        type = "file"
        path = "in.csv"
        time = { field = "day", format = "%d.%m.%Y" }
        schema = { price = "decimal(30,2)", day = "date" }
        "#,
    );
    dir.write("in.csv", "price;day\n1.234,5;31.05.2024\n1000000000000000000000,01;01.01.1969\n")
        .eddy("run job.toml")
        .ok();
    let output = dir.read("out.jsonl");
    assert!(output.starts_with(r#"{"price":1234.50,"doubled":2469.0,"day":"2024-05-31","year":2024}"#), "{output}");
    assert!(output.contains(r#"{"price":1000000000000000000000.01,"#) && output.contains("1969-01-01"), "{output}");
}

#[test]
fn plugin_rows_and_select_lists_give_the_columns() {
    let dir = Dir::with_job(
        r#"
        plugins.regulator = "${PLUGINS}/regulator"
        sources.in = { type = "file", path = "in.jsonl", key = "id" }
        steps.adjust = { type = "process", inputs = ["in"], function = "regulator.adjust" }
        steps.select = { type = "convert", inputs = ["in"], select = "site, seq::bigint as seq, to_timestamp(ts / 1000)::date as day" }
        sinks.plugin = { type = "file", inputs = ["adjust"], path = "plugin.parquet" }
        sinks.selected = { type = "file", inputs = ["select"], path = "selected.parquet" }
        "#,
    );
    dir.write("in.jsonl", readings(100, 3, 1)).eddy("run job.toml").ok();
    run_python(
        &dir,
        r#"
for name, expected in [("plugin", "VARCHAR UBIGINT DOUBLE DOUBLE"), ("selected", "JSON BIGINT DATE")]:
    rows = duckdb.sql(f"from '{name}.parquet'")
    assert " ".join(map(str, rows.types)) == expected and rows.shape[0] == 100, rows
"#,
    );
}
