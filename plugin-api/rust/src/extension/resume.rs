//! The extension `resume/1`.

use std::os::unix::io::IntoRawFd;
use std::os::unix::net::UnixStream;

use super::Extension;
use crate::backend::backend_of;
use crate::boundary::{answer, size};
use crate::{sys, Backend, Call, Result};

/// Gives the host a new stream to a sandbox whose stream has broken. The backend starts its guests
/// with [`crate::GuestCommand::resumable`] or [`crate::GuestCommand::detached`].
pub trait Resume: Backend {
    /// Starts the guest's program in the sandbox with `--resume`, and returns that process's
    /// stream. Fail with [`crate::Code::Lost`] if the sandbox has ended; the host retries any other
    /// failure.
    fn resume(&self, sandbox: &mut Self::Sandbox, call: &Call) -> Result<UnixStream>;
}

impl<B: Resume> Extension<B> {
    const RESUME: &'static sys::sandhost_resume_extension = &sys::sandhost_resume_extension {
        size: size::<sys::sandhost_resume_extension>(),
        resume: Some(resume::<B>),
    };

    /// Offers [`Resume`].
    pub fn resume() -> Self {
        Self::new(sys::SANDHOST_EXTENSION_RESUME, Self::RESUME)
    }
}

unsafe extern "C" fn resume<B: Resume>(
    handle: *mut sys::sandhost_backend,
    sandbox: *mut sys::sandhost_sandbox,
    call: *mut sys::sandhost_call,
    stream_fd: *mut i32,
) -> sys::sandhost_code {
    answer(call, |call| {
        let stream = backend_of::<B>(handle).resume(&mut *sandbox.cast(), call)?;
        *stream_fd = stream.into_raw_fd();
        Ok(())
    })
}
