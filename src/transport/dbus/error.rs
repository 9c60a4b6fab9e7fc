//! Errors under their D-Bus names.

use zbus::DBusError;
use zbus::message::{Header, Message};
use zbus::names::ErrorName;

use super::details::without_nul;
use crate::api::{Error, ErrorKind};

#[derive(Debug)]
pub struct BusError(Error);

impl From<Error> for BusError {
    fn from(error: Error) -> Self {
        Self(Error::new(error.kind, without_nul(&error.message)))
    }
}

impl DBusError for BusError {
    fn create_reply(&self, call: &Header<'_>) -> zbus::Result<Message> {
        Message::error(call, self.name()).build(&(&self.0.message,))
    }

    fn name(&self) -> ErrorName<'_> {
        ErrorName::from_static_str_unchecked(match self.0.kind {
            ErrorKind::BadRequest => "org.promptd.Error.BadRequest",
            ErrorKind::TooLarge => "org.promptd.Error.TooLarge",
            ErrorKind::ContextOverflow => "org.promptd.Error.ContextOverflow",
            ErrorKind::ModelNotFound => "org.promptd.Error.ModelNotFound",
            ErrorKind::Unsupported => "org.promptd.Error.Unsupported",
            ErrorKind::Incomplete => "org.promptd.Error.Incomplete",
            ErrorKind::OutOfRange => "org.promptd.Error.OutOfRange",
            ErrorKind::IdConflict => "org.promptd.Error.IdConflict",
            ErrorKind::Busy => "org.promptd.Error.Busy",
            ErrorKind::Timeout => "org.promptd.Error.Timeout",
            ErrorKind::Unavailable => "org.promptd.Error.Unavailable",
            ErrorKind::Internal => "org.promptd.Error.Internal",
        })
    }

    fn description(&self) -> Option<&str> {
        Some(&self.0.message)
    }
}
