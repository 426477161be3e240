//! Any text as a select list: its error has a position in the text, or it writes valid JSON for any row.

use eddy_host::expr::{Arena, Context, InputFields, RecordMetadata, RowType, SelectList, parse_select};
use eddy_host::formats::{Converter, Format};

const ROWS: [&str; 3] = [
    r#"{"a":7,"b":-2.5,"s":"é%1","t":"2024-02-29T12:00:00Z","o":{"k":[1,{"x":null}]}}"#,
    r#"{"a":-9223372036854775808,"b":1e308,"s":"","t":"9999-12-31 23:59:59","o":[]}"#,
    r#"{"a":"x","b":18446744073709551616,"s":9223372036854775807,"t":true}"#,
];

pub fn seeds() -> Vec<Vec<u8>> {
    let seeds = [
        "* exclude (b), -a * 2 % 3 + b / 4 as x, o.k[2].x as v, o -> '$.k[0]' as y, {n: [a, s]} as z",
        "case when a between 1 and 9 or s not like '%!%_' escape '!' then a::text else s || 'é' end as x",
        "substring(s, -2, a) as x, lpad(s, 5, '0') as y, round(b, a) as z, a in (1, null) is not true as w",
        r"regexp_replace(s, '(\d+)|^', '<\1>', 'g') as x, split_part(s, '%', a) as y, try_cast(s as int) as z",
        "date_trunc('week', t + interval 3 month) - t as x, strftime(t::date + a, '%Y %j') as y, epoch_ms(a) as z",
    ];
    seeds.map(Vec::from).into()
}

/// True if it compiles.
pub fn check(data: &[u8]) -> bool {
    let Ok(text) = str::from_utf8(data) else { return false };
    let mut fields = InputFields::new(0, RowType::Unknown, Vec::new());
    let select = match parse_select(text).and_then(|items| SelectList::compile(&items, &mut fields)) {
        Ok(select) => select,
        Err(error) => {
            assert!(
                [error.position.line, error.position.column].iter().all(|number| (1..=text.len() + 1).contains(number))
            );
            return false;
        }
    };
    let reader = fields.into_reader();
    for row in ROWS {
        let (arena, mut projected, mut output) = (Arena::new(), Vec::new(), Vec::new());
        Converter::new(&Format::Json, reader.get_format()).convert(row.as_bytes(), &mut projected).unwrap();
        let inputs = [reader.read_row(&projected, RecordMetadata::default, &arena).unwrap()];
        if select.write_json(&Context::new(&inputs, &arena), &mut output).is_ok() {
            serde_json::from_str::<serde::de::IgnoredAny>(str::from_utf8(&output).unwrap()).unwrap();
        }
    }
    true
}
