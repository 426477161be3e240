//! `csv`: a header, and then rows.

use crate::formats::convert::{CsvWriter, columns_of, csv_header};
use crate::formats::descriptor::{FormatDescriptor, HeaderCodec, LineOptions, LineWriter, StreamReader, ValueEncoder};
use crate::formats::format::Format;
use crate::formats::framing::header::detect_layout;

const DESCRIPTION: &str = "A header, then rows.";

pub static FORMAT: FormatDescriptor = FormatDescriptor {
    aliases: &["tsv"],
    extensions: &["csv", "tsv"],
    stream_reader: Some(StreamReader { description: DESCRIPTION, is_opaque: false, detect_layout }),
    line_writer: Some(LineWriter {
        description: DESCRIPTION,
        sink_aliases: &[],
        create_encoder,
        header: Some(HeaderCodec {
            format_header,
            parse_header,
            infer_columns: columns_of,
            implied_separators: &[("tsv", '\t')],
        }),
    }),
    ..FormatDescriptor::new("csv")
};

fn create_encoder(input_format: &Format, options: &LineOptions) -> ValueEncoder {
    let Some(columns) = options.columns else {
        // Column inference has failed on these rows, and repeating it gives the cause.
        let input_format = input_format.clone();
        return Box::new(move |value, _| columns_of(&input_format, value.unwrap_or_default()).map(drop));
    };
    let mut writer =
        CsvWriter::new(input_format, columns, options.separator).with_escape_formulas(options.escape_formulas);
    Box::new(move |value, out| writer.write(value.unwrap_or_default(), out))
}

fn format_header(options: &LineOptions) -> Vec<u8> {
    let format_columns = |columns| csv_header(columns, options.separator, options.escape_formulas);
    options.columns.map(format_columns).unwrap_or_default()
}

fn parse_header(text: &[u8], options: &LineOptions) -> Vec<String> {
    let (mut cells, mut ends) = (vec![0; text.len()], vec![0; text.len() + 1]);
    let mut reader = csv_core::ReaderBuilder::new().delimiter(options.separator).build();
    let (_, _, _, cell_count) = reader.read_record(&[text, b"\n"].concat(), &mut cells, &mut ends);
    let starts = [0].into_iter().chain(ends.iter().copied());
    let names = starts.zip(&ends[..cell_count]).map(|(start, &end)| &cells[start..end]);
    let names = names.map(|name| if options.escape_formulas { CsvWriter::unescape_cell(name) } else { name });
    names.map(|name| String::from_utf8_lossy(name).into_owned()).collect()
}
