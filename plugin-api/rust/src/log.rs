//! The host's log.

use std::sync::{Arc, PoisonError, RwLock};

use crate::boundary::{read_sized, text};
use crate::sys;

/// How serious a log message is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
#[allow(missing_docs)]
pub enum Level {
    Debug = sys::SANDHOST_LOG_DEBUG,
    Info = sys::SANDHOST_LOG_INFO,
    Warning = sys::SANDHOST_LOG_WARNING,
    Error = sys::SANDHOST_LOG_ERROR,
}

#[derive(Debug)]
struct Services(*const sys::sandhost_services);

// SAFETY: The host's services may be called from any thread.
unsafe impl Send for Services {}
unsafe impl Sync for Services {}

/// Writes to the host's log, from any thread. It writes nothing once its backend has closed.
#[derive(Clone, Debug)]
pub struct Log(Arc<RwLock<Option<Services>>>);

impl Log {
    /// `services` must stay valid until [`Log::close`].
    pub(crate) unsafe fn new(services: *const sys::sandhost_services) -> Self {
        Self(Arc::new(RwLock::new(Some(Services(services)))))
    }

    pub(crate) fn close(&self) {
        *self.0.write().unwrap_or_else(PoisonError::into_inner) = None;
    }

    /// Writes one message. Never log code, the contents of files, or secrets.
    pub fn write(&self, level: Level, message: &str) {
        let held = self.0.read().unwrap_or_else(PoisonError::into_inner);
        if let Some(Services(services)) = *held {
            // SAFETY: The lock keeps `close` from returning, so the services are still valid.
            unsafe {
                if let Some(log) = read_sized(services).log {
                    log(services, level as i32, text(message.as_bytes()));
                }
            }
        }
    }
}
