//! Finds the types of a lookup query's parameters and columns. No prepared statement outlives a request, since a
//! transaction pooler may send the next request to another server connection.

use tokio_postgres::{Client, Error, SimpleQueryMessage};

use super::client::quote_identifier;
use super::lookup_query::Query;

/// Returns the name in SQL of each parameter's type. An error is in the terms of the query as it was written.
pub async fn fetch_parameter_types(client: &Client, query: &Query) -> Result<Vec<String>, Error> {
    let parameter_count = query.count_parameters();
    let (name, query) =
        (format!("eddy_{:016x}", fastrand::u64(..)), query.replace_parameters(|index| format!("${}", index + 1)));
    let statements = format!(
        "PREPARE {name} AS {query}
        ; SELECT format_type(type, -1) FROM pg_prepared_statements, unnest(parameter_types) WITH ORDINALITY AS p(type, n)
            WHERE name = '{name}' ORDER BY n;
        DEALLOCATE {name}"
    );
    let mut types = collect_cells(client.simple_query(&statements).await?);
    types.resize(parameter_count, "text".to_owned());
    Ok(types)
}

/// Returns a select list over the query's result, as `eddy_all`. Bytes are base64, as in all of Eddy's JSON.
pub async fn build_select_list(client: &Client, query: &Query, parameter_types: &[String]) -> Result<String, Error> {
    let query = query.replace_parameters(|index| format!("(NULL::{})", parameter_types[index]));
    let empty_result = format!("SELECT * FROM ({query}\n) AS eddy_all LIMIT 0");
    let names: Vec<_> = match client.simple_query(&empty_result).await?.first() {
        Some(SimpleQueryMessage::RowDescription(columns)) if !columns.is_empty() => {
            columns.iter().map(|column| quote_identifier(column.name())).collect()
        }
        _ => return Ok("*".to_owned()),
    };
    let list_columns =
        |format_column: fn(usize) -> String| (0..names.len()).map(format_column).collect::<Vec<_>>().join(", ");
    // `coalesce` with an untyped null gives a domain's base type.
    let find_types = format!(
        "SELECT {} FROM (SELECT) AS one_row LEFT JOIN ({empty_result}) AS result({}) ON true",
        list_columns(|index| format!("pg_typeof(coalesce(c{index}, NULL))")),
        list_columns(|index| format!("c{index}"))
    );
    let types = collect_cells(client.simple_query(&find_types).await?);
    if !types.iter().any(|type_name| ["bytea", "bytea[]"].contains(&type_name.as_str())) {
        return Ok("*".to_owned());
    }
    let encode = |bytes: &str| format!("translate(encode({bytes}, 'base64'), chr(10), '')");
    let format_column = |(name, type_name): (&String, &String)| match type_name.as_str() {
        "bytea" => format!("{} AS {name}", encode(name)),
        "bytea[]" => format!(
            "CASE WHEN {name} IS NOT NULL THEN ARRAY(SELECT {} FROM unnest({name}) AS eddy_item) END AS {name}",
            encode("eddy_item")
        ),
        _ => name.clone(),
    };
    Ok(names.iter().zip(&types).map(format_column).collect::<Vec<_>>().join(", "))
}

fn collect_cells(messages: Vec<SimpleQueryMessage>) -> Vec<String> {
    let rows =
        messages.iter().filter_map(|message| if let SimpleQueryMessage::Row(row) = message { Some(row) } else { None });
    rows.flat_map(|row| (0..row.len()).map(|index| row.get(index).unwrap_or_default().to_owned())).collect()
}
