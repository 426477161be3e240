//! Traverses and formats the `source` chain of an error.

use std::error::Error;

/// Yields `error`, then each of its sources.
pub fn iterate_causes<'a>(error: &'a (dyn Error + 'static)) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    std::iter::successors(Some(error), |&error| error.source())
}

/// Joins the messages of `error` and its sources, omitting those that an outer message already includes.
pub fn format_error_chain(error: &(dyn Error + 'static)) -> String {
    let causes = iterate_causes(error).skip(1).map(ToString::to_string);
    causes.fold(error.to_string(), |text, cause| if text.contains(&cause) { text } else { format!("{text}: {cause}") })
}
