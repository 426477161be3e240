//! A field has the same value in a table as in a plugin's typed port.

use super::sink_to;
use crate::buffers::numbered::{EVERYTHING, PLUGIN, causes, job_from};
use crate::harness::Dir;
use crate::services::postgres::Postgres;

/// Loads `csv` into a new table `t` with `columns`. Returns its rows, and the causes of the error records.
fn load_csv(postgres: &Postgres, columns: &str, source_settings: &str, csv: &str) -> (Vec<String>, Vec<String>) {
    postgres.query(&format!("DROP TABLE IF EXISTS t; CREATE TABLE t ({columns})"));
    let dir = job_from(&format!("type = 'file'\npath = 'in.csv'\n{source_settings}"), &sink_to(postgres, "t"));
    dir.write("in.csv", csv).eddy("run job.toml").ok();
    (select_rows(postgres, "SELECT * FROM t"), causes(&dir))
}

fn select_rows(postgres: &Postgres, query: &str) -> Vec<String> {
    postgres.query(&format!("SET TimeZone = UTC; {query}")).iter().map(|row| row.join("|")).collect()
}

#[test]
fn csv_numbers_booleans_and_empty_cells_follow_the_plugin_rules() {
    let postgres = Postgres::start();
    let columns =
        "order_id int, price numeric, paid bool, note text, name text NOT NULL, size int DEFAULT 7, doc jsonb";
    let csv = "Order ID;PRICE;paid;note;name;size;doc\n\
        1.000;1.234;yes;a;b;1;[1]\n\
        2;12.345.678.901.234.567.890,123456789012345678900;0;;; ;text\n\
        3;;;;c;;\n\
        4;abc;no;;d;;\n";
    let (rows, causes) = load_csv(&postgres, columns, "decimal = ','", csv);
    let expected = [
        "1000|1234|t|a|b|1|[1]",
        "2|12345678901234567890.123456789012345678900|f|NULL||7|\"text\"",
        "3|NULL|NULL|NULL|c|7|NULL",
    ];
    assert_eq!(rows, expected);
    assert_eq!(causes, ["column `price`: expected a number, found \"abc\""]);

    let (rows, causes) = load_csv(&postgres, "id int, price numeric", "", "id;price\n1;1.234\n2;5\n");
    assert!(rows == ["2|5"] && causes[0].contains("set the source's `decimal`"), "{rows:?} {causes:?}");
}

#[test]
fn null_values_are_null_and_padding_columns_are_not_fields() {
    let loaded = load_csv(&Postgres::start(), "id int, price numeric", "null_values = ['NA']", "id,price,\n1,NA,\n");
    assert_eq!(loaded, (vec!["1|NULL".to_owned()], vec![]));
}

#[test]
fn times_follow_the_zone_and_format_of_the_source() {
    let postgres = Postgres::start();
    let columns = "ts timestamptz, shipped timestamptz, local timestamp, day date";
    let cases = [
        ("rfc3339", "2024-06-01 09:00,2024-06-01T09:00Z,2024-06-01 09:00,2024-06-01T00:00:00+02:00"),
        ("%d/%m/%Y %H:%M", "01/06/2024 09:00,01/06/2024 05:00,01/06/2024 09:00,01/06/2024 23:30"),
        ("%d/%m/%Y %H:%M%z", "01/06/2024 15:00+0200,2024-06-01 05:00,01/06/2024 11:00+0200,01/06/2024 00:30+0200"),
        ("unix-ms", "1717246800000,2024-06-01 05:00,2024-06-01T11:00+02:00,2024-06-01T23:00-08:00"),
    ];
    for (format, row) in cases {
        let time = format!("time = {{ field = 'ts', format = '{format}', zone = 'America/New_York' }}");
        let (rows, causes) = load_csv(&postgres, columns, &time, &format!("ts,shipped,local,day\n{row}\n"));
        assert_eq!(
            rows,
            ["2024-06-01 13:00:00+00|2024-06-01 09:00:00+00|2024-06-01 09:00:00|2024-06-01"],
            "{causes:?}"
        );
    }
    // The unit of the event time says nothing about another field.
    let (rows, causes) =
        load_csv(&postgres, columns, "time = { field = 'ts', format = 'unix-ms' }", "ts,shipped\n1,2\n");
    assert!(rows.is_empty() && causes[0].contains("`time_format`"), "{rows:?} {causes:?}");
}

#[test]
fn each_source_keeps_its_zone_in_a_table_and_in_a_plugin() {
    let postgres = Postgres::start();
    postgres.query("CREATE TABLE direct (at timestamptz); CREATE TABLE converted (at timestamptz)");
    let build_sink = |table: &str, inputs: &str| {
        format!("[sinks.{table}]\n{}inputs = {inputs}\nunknown_fields = 'ignore'\n", sink_to(&postgres, table))
    };
    let dir = Dir::with_job(&format!(
        "sources.paris = {{ type = 'file', path = 'paris.jsonl', time = {{ field = 'at', zone = 'Europe/Paris' }} }}
        sources.tokyo = {{ type = 'file', path = 'tokyo.csv', time = {{ field = 'at', zone = 'Asia/Tokyo', format = '%d/%m/%Y %H:%M' }} }}
        steps.from_paris = {{ type = 'convert', inputs = ['paris'], function = 'test.echo' }}
        steps.from_tokyo = {{ type = 'convert', inputs = ['tokyo'], function = 'test.echo' }}
        {PLUGIN}\n{}{}",
        build_sink("direct", "['paris', 'tokyo']"),
        build_sink("converted", "['from_paris', 'from_tokyo']"),
    ));
    let json_line = EVERYTHING.replace("2024-05-31T14:30:00.000001Z", "2024-06-01 09:00:00") + "\n";
    dir.write("paris.jsonl", json_line.repeat(10));
    dir.write(
        "tokyo.csv",
        "flag,signed,unsigned,number,text,blob,at,any,maybe,list,map,points,color\n\
         no,1,1,1,a,AP8=,01/06/2024 09:00,1,,[],{},[],red\n",
    );
    dir.eddy("run job.toml").ok();
    for table in ["direct", "converted"] {
        let counts = select_rows(&postgres, &format!("SELECT at, count(*) FROM {table} GROUP BY at ORDER BY at"));
        assert_eq!(counts, ["2024-06-01 00:00:00+00|1", "2024-06-01 07:00:00+00|10"], "{table}");
    }
}
