//! Maps errors to API responses.

use axum::Json;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};

use super::wire::{ErrorReply, StateLoss};
use crate::config::ValidationErrors;
use crate::runtime::{SavepointError, StartRejected};

/// A client error with its HTTP status.
#[derive(Debug, thiserror::Error)]
#[error("{1}")]
pub(super) struct Rejection(pub StatusCode, pub String);

#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub(super) struct RollbackConflict {
    pub message: String,
    pub state_loss: StateLoss,
}

pub(super) fn not_found(message: String) -> anyhow::Error {
    Rejection(StatusCode::NOT_FOUND, message).into()
}

pub(super) fn conflict(message: String) -> anyhow::Error {
    Rejection(StatusCode::CONFLICT, message).into()
}

pub(super) fn invalid(cause: impl std::fmt::Display) -> anyhow::Error {
    Rejection(StatusCode::UNPROCESSABLE_ENTITY, format!("{cause:#}")).into()
}

pub(super) struct ApiError(anyhow::Error);

impl<E: Into<anyhow::Error>> From<E> for ApiError {
    fn from(error: E) -> Self {
        Self(error.into())
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let state_loss = self.0.downcast_ref::<RollbackConflict>().map(|conflict| conflict.state_loss.clone());
        let status = match self.0.downcast_ref() {
            Some(Rejection(status, _)) => *status,
            None if state_loss.is_some() || self.0.is::<ValidationErrors>() || self.0.is::<StartRejected>() => {
                StatusCode::UNPROCESSABLE_ENTITY
            }
            None => match self.0.downcast_ref() {
                Some(SavepointError::NotFound(_)) => StatusCode::NOT_FOUND,
                Some(_) => StatusCode::CONFLICT,
                None => StatusCode::INTERNAL_SERVER_ERROR,
            },
        };
        let validation_errors =
            self.0.downcast_ref::<ValidationErrors>().map(|errors| errors.all.clone()).unwrap_or_default();
        (status, Json(ErrorReply { error: format!("{:#}", self.0), validation_errors, state_loss })).into_response()
    }
}

impl IntoResponse for Rejection {
    fn into_response(self) -> Response {
        ApiError::from(self).into_response()
    }
}
