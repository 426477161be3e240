//! Finds the parameters in a query, by the lexical rules of PostgreSQL's manual, section 4.1.

/// The text between the parameters, and each parameter's index from 0.
#[derive(Clone)]
pub struct Query {
    parts: Vec<(String, Option<usize>)>,
}

fn is_word_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte == b'_' || !byte.is_ascii()
}

impl Query {
    pub fn parse(sql: &str) -> Result<Self, &'static str> {
        let (mut parts, mut text, mut rest) = (Vec::new(), String::new(), sql);
        let (mut has_begun, mut has_ended) = (false, false);
        while !rest.is_empty() {
            let (token, after) = rest.split_at(measure_token(rest).ok_or("a quote or a comment is never closed")?);
            rest = after;
            if token.trim().is_empty() || token.starts_with("--") || token.starts_with("/*") {
                text.push_str(token);
            } else if token == ";" {
                has_ended = true;
            } else if has_ended {
                return Err("this must be one statement");
            } else if !std::mem::replace(&mut has_begun, true)
                && !["select", "with", "values", "table", "("].contains(&&*token.to_lowercase())
            {
                return Err("this must be a `select`");
            } else if let Some(number) = token.strip_prefix('$').and_then(|digits| digits.parse::<u16>().ok()) {
                parts.push((std::mem::take(&mut text), Some(number.checked_sub(1).ok_or("there is no `$0`")?.into())));
            } else {
                text.push_str(token);
            }
        }
        parts.push((text, None));
        if has_begun { Ok(Self { parts }) } else { Err("the query is empty") }
    }

    pub fn count_parameters(&self) -> usize {
        self.parts.iter().filter_map(|(_, index)| *index).max().map_or(0, |last| last + 1)
    }

    pub fn replace_parameters(&self, write: impl Fn(usize) -> String) -> String {
        self.parts.iter().flat_map(|(text, index)| [text.clone(), index.map(&write).unwrap_or_default()]).collect()
    }
}

/// `None` if the first token is never closed. A doubled quote reads as two tokens, which does no harm.
fn measure_token(sql: &str) -> Option<usize> {
    let bytes = sql.as_bytes();
    let skip_while =
        |from: usize, test: fn(u8) -> bool| from + bytes[from..].iter().take_while(|&&byte| test(byte)).count();
    let skip_past = |from: usize, end: &str| Some(from + sql[from..].find(end)? + end.len());
    match bytes {
        [b'-', b'-', ..] => Some(sql.find(['\n', '\r']).unwrap_or(sql.len())),
        [b'/', b'*', ..] => {
            let (mut index, mut depth) = (2, 1);
            while depth > 0 {
                (index, depth) = match bytes.get(index..index + 2)? {
                    b"/*" => (index + 2, depth + 1),
                    b"*/" => (index + 2, depth - 1),
                    _ => (index + 1, depth),
                };
            }
            Some(index)
        }
        [b'e' | b'E', b'\'', ..] => {
            let mut index = 2;
            loop {
                index += match &bytes.get(index..)? {
                    [b'\\', ..] | [b'\'', b'\'', ..] => 2,
                    [b'\'', ..] => return Some(index + 1),
                    _ => 1,
                };
            }
        }
        [b'\'' | b'"', ..] => skip_past(1, &sql[..1]),
        [b'$', b'0'..=b'9', ..] => Some(skip_while(1, |byte| byte.is_ascii_digit())),
        [b'$', ..] => match skip_while(1, is_word_byte) {
            end if bytes.get(end) == Some(&b'$') => skip_past(end + 1, &sql[..=end]),
            _ => Some(1),
        },
        [first, ..] if is_word_byte(*first) => Some(skip_while(1, |byte| is_word_byte(byte) || byte == b'$')),
        _ => Some(1),
    }
}

#[cfg(test)]
mod tests {
    use super::Query;

    #[test]
    fn parameters_in_quotes_and_comments_are_not_replaced() {
        let inert = r#"'$1''$1\' "$1" E'\'$1''$1' a$1 $$ $1 $$ $é$ $$ $1 $é$ /* /* $1 */ $1; */ -- $1;"#;
        let query = Query::parse(&format!("SELECT $2, {inert}\n$1::int; -- end")).unwrap();
        assert_eq!(query.count_parameters(), 2);
        assert_eq!(
            query.replace_parameters(|index| format!("<{index}>")),
            format!("SELECT <1>, {inert}\n<0>::int -- end")
        );
    }

    #[test]
    fn anything_but_one_query_is_rejected() {
        for sql in
            ["", "-- a", "select 1; select 2", "delete from t", "select 'a", "select e'\\", "select /*/", "select $0"]
        {
            assert!(Query::parse(sql).is_err(), "{sql}");
        }
    }
}
