//! Classifies the errors of librdkafka.

use std::fmt;

use anyhow::anyhow;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};

use crate::io::retry::ConnectorError;

/// Classifies `error` as fatal or retryable. `action` completes the message "cannot …".
pub fn classify_error(action: impl fmt::Display, error: &KafkaError) -> ConnectorError {
    let (code, cause) = match error {
        KafkaError::Transaction(error) => (Some(error.code()), error.string()),
        _ => {
            (error.rdkafka_error_code(), error.rdkafka_error_code().map_or(error.to_string(), |code| code.to_string()))
        }
    };
    match code {
        Some(
            Code::TopicAuthorizationFailed
            | Code::GroupAuthorizationFailed
            | Code::ClusterAuthorizationFailed
            | Code::TransactionalIdAuthorizationFailed
            | Code::InvalidTransactionTimeout
            | Code::InvalidGroupId
            | Code::InvalidTopic
            | Code::OffsetMetadataTooLarge
            | Code::PolicyViolation
            | Code::UnsupportedVersion
            | Code::UnsupportedFeature
            | Code::UnsupportedCompressionType
            | Code::BadCompression
            | Code::BadMessage
            | Code::NotImplemented,
        ) => anyhow!("cannot {action}: {cause}").into(),
        _ => ConnectorError::transient(format_args!("cannot {action}: {cause}")),
    }
}

/// Makes a retryable error final. At a job's first start, an apparent outage is more likely a wrong address.
pub fn into_fatal(error: ConnectorError) -> anyhow::Error {
    match error {
        ConnectorError::Transient { cause, .. } => anyhow!(cause),
        ConnectorError::Fatal(error) => error,
    }
}
