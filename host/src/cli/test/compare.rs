//! Compares the rows that a sink received with those that a case expects.

use similar::TextDiff;

use super::cases::Case;
use super::exact_json::ExactJson;

/// A row as a sink received it.
pub(super) enum ActualRow {
    Text(String),
    Json { text: String, value: ExactJson },
}

struct Expected<'a> {
    line: &'a str,
    json: Option<ExactJson>,
}

impl ActualRow {
    pub fn from_json(text: String) -> Self {
        match ExactJson::parse_text(&text) {
            Some(value) => Self::Json { text, value },
            None => Self::Text(text),
        }
    }

    fn matches(&self, expected: &Expected, partial: bool) -> bool {
        match self {
            Self::Text(text) => text == expected.line,
            Self::Json { value, .. } => expected.json.as_ref().is_some_and(|json| json.matches_value(value, partial)),
        }
    }

    fn line(&self) -> String {
        match self {
            Self::Text(text) => text.replace('\n', "\\n"),
            Self::Json { text, .. } => text.replace('\n', " "),
        }
    }
}

/// For each row, the expected one that it stands for, if any.
fn pair(expected: &[Expected], actual: &[ActualRow], case: &Case) -> Vec<Option<usize>> {
    let mut pairs = vec![None; actual.len()];
    let mut owners = vec![None; expected.len()];
    let fits = |row: usize, index: usize| actual[row].matches(&expected[index], case.partial);
    for row in 0..actual.len() {
        if !case.unordered && row < expected.len() && fits(row, row) {
            (pairs[row], owners[row]) = (Some(row), Some(row));
        }
    }
    // A partial row may fit several, so an earlier choice may have to give way.
    for row in (0..actual.len()).filter(|&row| pairs[row].is_none()).collect::<Vec<_>>() {
        let (mut reached_from, mut queue) = (vec![None; expected.len()], vec![row]);
        let free = |row| (0..expected.len()).find(|&index| owners[index].is_none() && fits(row, index));
        let mut found = None;
        while let Some(row) = queue.pop().filter(|_| found.is_none()) {
            found = free(row).map(|index| (row, index));
            for index in (0..expected.len()).filter(|_| found.is_none() && case.unordered) {
                if reached_from[index].is_none() && fits(row, index) {
                    reached_from[index] = Some(row);
                    queue.extend(owners[index]);
                }
            }
        }
        while let Some((row, index)) = found {
            owners[index] = Some(row);
            found = pairs[row].replace(index).and_then(|freed| Some((reached_from[freed]?, freed)));
        }
    }
    pairs
}

/// `None` if the rows are as expected.
pub(super) fn diff(expected: &str, actual: &[ActualRow], case: &Case) -> Option<String> {
    let has_text = actual.iter().any(|row| matches!(row, ActualRow::Text(_)));
    let lines = expected.lines().filter(|line| has_text || !line.trim().is_empty());
    let expected: Vec<_> = lines.map(|line| Expected { line, json: ExactJson::parse_text(line) }).collect();
    let mut rows: Vec<_> = pair(&expected, actual, case).into_iter().zip(actual).collect();
    if case.unordered {
        rows.sort_by_key(|(index, _)| index.unwrap_or(usize::MAX));
    }
    // A row that matches takes the expected one's spelling, so that the diff shows only what matters.
    let spelled =
        |(index, row): &(Option<usize>, &ActualRow)| index.map_or_else(|| row.line(), |i| expected[i].line.to_owned());
    let is_same = rows.len() == expected.len()
        && rows.iter().zip(&expected).all(|((_, row), expected)| row.matches(expected, case.partial));
    let actual_text: String = rows.iter().map(|row| spelled(row) + "\n").collect();
    let expected_text: String = expected.iter().map(|row| format!("{}\n", row.line)).collect();
    (!is_same).then(|| TextDiff::from_lines(&expected_text, &actual_text).unified_diff().context_radius(2).to_string())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn passes(options: &str, expected: &str, actual: &str) -> bool {
        let case = toml::from_str(&format!("name = ''\n{options}")).unwrap();
        let actual: Vec<_> = actual.lines().map(|line| ActualRow::from_json(line.to_owned())).collect();
        diff(expected, &actual, &case).is_none()
    }

    #[test]
    fn spelling_does_not_matter_but_values_do() {
        assert!(passes("", r#"{ "b": 1, "a": [2.0] }"#, r#"{"a":[2],"b":1.0}"#));
        assert!(passes("", "[0.0120, -0, 1E400]", "[1.2e-2, 0.0, 10e+399]"));
        assert!(!passes("", "12345678901234567.89", "1.2345678901234568e16"));
        assert!(!passes("", "9007199254740993", "9007199254740992"));
        assert!(!passes("", r#"{"a":1}"#, r#"{"a":1,"b":2}"#));
        assert!(!passes("", "1\n2", "2\n1"));
        assert!(!passes("unordered = true", "1\n1\n2", "2\n2\n1"));
    }

    #[test]
    fn a_vague_row_gives_way_to_a_precise_one() {
        let (expected, actual) = ("{\"a\":1}\n{\"a\":1,\"b\":1}", "{\"a\":1,\"b\":1}\n{\"a\":1,\"b\":2}");
        assert!(passes("unordered = true\npartial = true", expected, actual));
        assert!(!passes("partial = true", expected, actual));
    }
}
