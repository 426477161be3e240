//! What `eddy check` reports about joins and deduplication.

use super::{TIME, create_join_job};
use crate::harness::Dir;

#[test]
fn invalid_steps_are_reported_with_their_cause() {
    let valid = create_join_job("as_of = true\nselect = 'a.x, b.y'");
    let function = "function = 'screening.convert_to_usd'\n[plugins]\nscreening = '${PLUGINS}/screening'";
    let left_join_function = format!("kind = 'left'\n{function}");
    let (left, right) = (r#"input = "a", key = "k""#, r#"input = "b", key = "k""#);
    let untimed_left = format!(r#""a.jsonl", {TIME}"#);
    let add_deduplicate = |settings| {
        format!(
            "select = 'a.x'\n[steps.unique]\ntype = 'deduplicate'\ninputs = ['a']\n{settings}
        [sinks.rest]\ntype = 'discard'\ninputs = ['unique']"
        )
    };
    let select = "select = 'a.x, b.y'";
    let cases: [(&[(&str, &str)], &str); 14] = [
        (&[("as_of = true", "")], "exactly one of `interval` and `as_of = true`"),
        (&[(select, "")], "exactly one of `select` and `function`"),
        (&[("a.x", "x")], "column 1: `x` names no side of the join"),
        (&[("a.x", "* exclude (k)")], "name the side"),
        (&[(left, r#"input = "c""#)], "there is no node `c`"),
        (&[(right, left)], "both sides of the join have the name `a`"),
        (&[(right, r#"input = "b""#)], "`b` has no key"),
        (&[(right, r#"input = "b", key = ["k", "g"]"#)], "the left key has 1 part, and the right key has 2 parts"),
        (&[(&untimed_left, r#""a.jsonl""#)], "the records of `a` have no event time"),
        (&[("as_of = true", "as_of = true\ninputs = ['a']")], "unknown field"),
        (&[(select, function)], "a join gives a struct with the fields `a` and `b`"),
        (
            &[
                (select, &left_join_function),
                (left, "input = 'a', key = 'k', name = 'matched'"),
                (right, "input = 'b', key = 'k', name = 'rates'"),
            ],
            "requires `rates`, which a left join omits",
        ),
        (&[(select, &add_deduplicate(""))], "its records have no key"),
        (&[(select, &add_deduplicate("key = 'k'\nhorizon = '0s'"))], "`horizon` cannot be zero"),
    ];
    let dir = Dir::with_job(&valid);
    dir.write("a.jsonl", "").write("b.jsonl", "").eddy("check job.toml").ok();
    for (replacements, expected) in cases {
        let job = replacements.iter().fold(valid.clone(), |job, (old, new)| job.replace(old, new));
        dir.write("job.toml", job).eddy("check job.toml").run().exits(2).says(expected);
    }
}
