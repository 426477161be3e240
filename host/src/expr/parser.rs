//! Parses text with `sqlparser`, within limits on its length and nesting.

use sqlparser::dialect::{Dialect, DuckDbDialect};
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::{Token, Tokenizer};

use super::ast::{Ast, OrderItem, SelectItem};
use super::error::{CompileError, CompileResult, Position};
use super::lowering::{Lowering, MAX_DEPTH, create_depth_error, to_position};

const MAX_TEXT_BYTES: usize = 16 * 1024;
/// `sqlparser` takes tens of kilobytes for each level of nesting, and drops a chain of operators recursively.
const PARSER_STACK_BYTES: usize = 32 << 20;

/// The part of DuckDB's dialect that expressions use. With named arguments and lambdas, `f(a = 1)` and `a -> 'b'` would
/// be misread.
#[derive(Debug)]
struct ExpressionDialect;

macro_rules! enable_features {
    ($($feature:ident),*) => { $(fn $feature(&self) -> bool { true })* };
}

impl Dialect for ExpressionDialect {
    fn dialect(&self) -> std::any::TypeId {
        DuckDbDialect.dialect()
    }

    fn is_identifier_start(&self, character: char) -> bool {
        DuckDbDialect.is_identifier_start(character)
    }

    fn is_identifier_part(&self, character: char) -> bool {
        DuckDbDialect.is_identifier_part(character)
    }

    enable_features!(
        allow_extract_single_quotes,
        supports_comma_separated_trim,
        supports_dictionary_syntax,
        supports_filter_during_aggregation,
        supports_numeric_literal_underscores,
        supports_select_wildcard_exclude,
        supports_select_wildcard_replace,
        supports_string_escape_constant
    );
}

pub fn parse_expression(text: &str) -> CompileResult<Ast> {
    parse_all(text, |parser| {
        let lowering = create_lowering(parser);
        lowering.lower_expression(&parser.parse_expr().map_err(|error| convert_error(error, text, parser))?)
    })
}

pub fn parse_select(text: &str) -> CompileResult<Vec<SelectItem>> {
    parse_list(text, Parser::parse_select_item, Lowering::lower_select_item)
}

/// Parses a list such as `total desc, name`.
pub fn parse_order_by(text: &str) -> CompileResult<Vec<OrderItem>> {
    parse_list(text, Parser::parse_order_by_expr, Lowering::lower_order_item)
}

fn parse_list<Parsed, Item: Send>(
    text: &str,
    parse_item: fn(&mut Parser<'static>) -> Result<Parsed, ParserError>,
    lower_item: fn(Lowering, &Parsed) -> CompileResult<Item>,
) -> CompileResult<Vec<Item>> {
    parse_all(text, |parser| {
        let mut items = Vec::new();
        loop {
            let lowering = create_lowering(parser);
            let parsed = parse_item(parser).map_err(|error| convert_error(error, text, parser))?;
            items.push(lower_item(lowering, &parsed)?);
            if !parser.consume_token(&Token::Comma) || parser.peek_token().token == Token::EOF {
                return Ok(items);
            }
        }
    })
}

fn create_lowering(parser: &Parser) -> Lowering {
    Lowering::new(to_position(parser.peek_token().span.start).unwrap_or(Position::START))
}

/// Runs `parse`, which must consume all of `text`, on a thread with a stack of known size.
fn parse_all<T: Send>(
    text: &str,
    parse: impl FnOnce(&mut Parser<'static>) -> CompileResult<T> + Send,
) -> CompileResult<T> {
    if text.len() > MAX_TEXT_BYTES {
        let message = format!("the expression has {} bytes, and the limit is {MAX_TEXT_BYTES}", text.len());
        return Err(CompileError::new(Position::START, message));
    }
    let run_parser = || {
        let tokens = Tokenizer::new(&ExpressionDialect, text).tokenize_with_location().map_err(|error| {
            CompileError::new(
                to_position(error.location).unwrap_or(Position::START),
                to_lowercase_start(&error.message),
            )
        })?;
        let mut parser =
            Parser::new(&ExpressionDialect).with_recursion_limit(MAX_DEPTH).with_tokens_with_locations(tokens);
        let parsed = parse(&mut parser)?;
        match parser.peek_token().token {
            Token::EOF => Ok(parsed),
            token => Err(CompileError::new(get_next_position(text, &parser), format!("unexpected `{token}`"))),
        }
    };
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().stack_size(PARSER_STACK_BYTES).spawn_scoped(scope, run_parser);
        let thread = thread.map_err(|error| CompileError::new(Position::START, format!("cannot parse: {error}")))?;
        thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

fn get_next_position(text: &str, parser: &Parser) -> Position {
    to_position(parser.peek_token().span.start).unwrap_or_else(|| get_end_position(text))
}

fn get_end_position(text: &str) -> Position {
    let lines = text.trim_end().lines();
    Position { line: lines.clone().count().max(1), column: lines.last().unwrap_or_default().chars().count() + 1 }
}

/// `sqlparser` gives the position only as the end of its message.
fn convert_error(error: ParserError, text: &str, parser: &Parser) -> CompileError {
    let (ParserError::TokenizerError(message) | ParserError::ParserError(message)) = error else {
        return create_depth_error(get_next_position(text, parser));
    };
    let located = message.rsplit_once(" at Line: ").and_then(|(message, location)| {
        let (line, column) = location.split_once(", Column: ")?;
        let (line, column) = (line.parse().ok()?, column.parse().ok()?);
        let is_in_text = |number: &usize| (1..=text.len() + 1).contains(number);
        [line, column].iter().all(is_in_text).then_some((message, Position { line, column }))
    });
    let (message, position) = located.unwrap_or((&message, get_end_position(text)));
    let message = message.replacen("Expected:", "expected", 1).replacen("found: EOF", "but the text ends", 1);
    CompileError::new(position, to_lowercase_start(&message.replacen("found:", "found", 1)))
}

fn to_lowercase_start(message: &str) -> String {
    let mut characters = message.chars();
    characters.next().into_iter().flat_map(char::to_lowercase).chain(characters).collect()
}
