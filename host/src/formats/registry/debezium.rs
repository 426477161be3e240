//! `debezium`: change events. An event spans a message's key and value, so only the Kafka source reads it.

use super::MessageFormat;
use super::extension::extend_format_setting;

pub const DEBEZIUM_NAME: &str = "debezium";
const DESCRIPTION: &str = "A Debezium change event. It gives the new row with its primary key, or a tombstone.";

/// The `format` of a topic that is read.
#[derive(Clone, Copy, PartialEq)]
pub enum TopicFormat {
    Value(MessageFormat),
    Debezium,
}

extend_format_setting! {
    TopicFormat, "TopicFormat": Value(MessageFormat), Debezium(DEBEZIUM_NAME, DESCRIPTION)
}
