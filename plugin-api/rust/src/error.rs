//! The failure of a call.

use std::fmt;

use crate::sys;

/// Tells the host what to do about a failure.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[repr(u32)]
pub enum Code {
    /// The call may work later, so the host retries and then falls back.
    Unavailable = sys::SANDHOST_UNAVAILABLE,
    /// Someone must fix the setup, so the host falls back without retrying.
    Misconfigured = sys::SANDHOST_MISCONFIGURED,
    /// A restriction cannot be enforced.
    Refused = sys::SANDHOST_REFUSED,
    /// The host has cancelled the call.
    Interrupted = sys::SANDHOST_INTERRUPTED,
    /// Only for an extension, whose trait says what it means.
    Lost = sys::SANDHOST_LOST,
}

/// A code, and a message that gives the user the cause and the cure.
///
/// `?` converts any other error. Such an error has no code of its own, and counts as
/// [`Code::Unavailable`] unless the method that returns it says otherwise. So does a panic.
#[derive(Debug)]
pub struct Error {
    code: Option<Code>,
    message: String,
}

/// The result of a call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    /// Makes an error with this code.
    pub fn new(code: Code, message: impl Into<String>) -> Self {
        Self {
            code: Some(code),
            message: message.into(),
        }
    }

    pub(crate) fn without_code(message: String) -> Self {
        Self {
            code: None,
            message,
        }
    }

    /// Returns the code, if the error was made with one.
    pub fn code(&self) -> Option<Code> {
        self.code
    }
}

impl fmt::Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.message)
    }
}

impl<E: std::error::Error> From<E> for Error {
    fn from(error: E) -> Self {
        let causes = std::iter::successors(Some(&error as &dyn std::error::Error), |&each| {
            each.source()
        });
        let messages: Vec<_> = causes.map(ToString::to_string).collect();
        Self::without_code(messages.join(": "))
    }
}
