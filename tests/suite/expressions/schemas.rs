//! A source's `schema`.

use super::run_step;
use crate::harness::{Dir, readings, regulated};

const SCHEMA: &str =
    "schema = { zip = 'text not null', price = 'double', count = 'bigint', at = 'timestamp', ok = 'boolean' }";

#[test]
fn schema_types_csv_cells_and_rejects_rows_that_do_not_fit() {
    let source = format!(
        "format = 'csv'\n{SCHEMA}\ntime = {{ field = 'at', format = '%d.%m.%Y %H:%M', zone = 'Europe/Berlin' }}"
    );
    let input = "ZIP;Price;Count;At;OK;Other\n01234;1.234,5;7;31.05.2024 14:30;yes;x\n99;;;31.05.2024 14:31;;\n1;2,5;many;31.05.2024 14:32;no;\n";
    let (output, errors) = run_step(&source, "", input);
    let expected = [
        r#"{"zip":"01234","price":1234.5,"count":7,"at":"2024-05-31T12:30:00Z","ok":true}"#,
        r#"{"zip":"99","price":null,"count":null,"at":"2024-05-31T12:31:00Z","ok":null}"#,
    ];
    assert_eq!(output.lines().collect::<Vec<_>>(), expected);
    assert!(matches!(&errors[..], [cause] if cause.starts_with("field `count`")), "{errors:?}");
}

#[test]
fn schema_checks_json_and_reads_unix_times() {
    let source = format!("{SCHEMA}\ntime = {{ field = 'at', format = 'unix-ms' }}");
    let input = "{\"zip\":\"1\",\"at\":3600000,\"price\":2}\n{\"at\":0}\n{\"zip\":\"1\",\"at\":0,\"count\":1.5}\n";
    let (output, errors) = run_step(&source, "select = 'hour(at) as h, price'", input);
    assert_eq!(output, "{\"h\":1,\"price\":2.0}\n");
    assert!(matches!(&errors[..], [zip, count] if zip.contains("`zip`") && count.contains("`count`")), "{errors:?}");
}

#[test]
fn cell_with_no_schema_has_the_type_of_its_json() {
    let input = "Code,n\n007,1.50\n12,\nabc,true\n";
    for select in ["code, n, code = 'abc' as is_abc", "* exclude (\\\"Code\\\", n), code, n, code = 'abc' as is_abc"] {
        let output = run_step("format = 'csv'", &format!("select = \"{select}\""), input).0;
        let expected = [
            r#"{"code":"007","n":1.50,"is_abc":false}"#,
            r#"{"code":12,"n":null,"is_abc":false}"#,
            r#"{"code":"abc","n":true,"is_abc":true}"#,
        ];
        assert_eq!(output.lines().collect::<Vec<_>>(), expected);
    }
}

#[test]
fn plugin_reads_rows_of_a_schema() {
    let (dir, input) = (Dir::with_job(crate::feedback::REGULATOR), readings(300, 5, 1));
    let schema = "sources.readings.schema={ value = 'double', seq = 'bigint', id = 'text' }";
    dir.write("in.jsonl", &input).eddy("run job.toml --set").arg(schema).ok();
    assert!(dir.json("out.jsonl") == regulated(&input));
}
