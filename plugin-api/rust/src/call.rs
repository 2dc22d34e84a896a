//! The deadline of a call, and waits that end when the host cancels it.

use std::io;
use std::os::unix::io::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::time::{Duration, Instant};

use crate::{sys, Code, Error, Result};

/// The call that the host is making. Every long wait must end when the host cancels it.
#[derive(Debug)]
pub struct Call {
    cancel_fd: RawFd,
    timeout: Duration,
    began: Instant,
}

impl Call {
    /// The result must not outlive the host's call.
    pub(crate) unsafe fn new(call: &sys::sandhost_call) -> Self {
        Self {
            cancel_fd: call.cancel_fd,
            timeout: Duration::from_millis(call.timeout_ms),
            began: Instant::now(),
        }
    }

    /// Returns an fd that becomes readable when the host stops waiting. Poll it, but do not read it.
    pub fn cancel_fd(&self) -> BorrowedFd<'_> {
        // SAFETY: The host keeps the fd open until the call returns.
        unsafe { BorrowedFd::borrow_raw(self.cancel_fd) }
    }

    /// Returns how much longer the host will wait.
    pub fn time_left(&self) -> Duration {
        self.timeout.saturating_sub(self.began.elapsed())
    }

    /// Fails with [`Code::Interrupted`] if the call has been cancelled.
    pub fn check_cancelled(&self) -> Result<()> {
        self.poll(None, Duration::ZERO).map(drop)
    }

    /// Sleeps. Fails if the call is cancelled or its time runs out first.
    pub fn sleep(&self, duration: Duration) -> Result<()> {
        let left = self.time_left();
        self.poll(None, duration.min(left))?;
        if duration > left {
            return Err(self.timed_out());
        }
        Ok(())
    }

    /// Waits until a read from `source` would not block. Fails as [`Call::sleep`] does.
    pub fn wait_readable(&self, source: impl AsFd) -> Result<()> {
        if !self.poll(Some(source.as_fd()), self.time_left())? {
            return Err(self.timed_out());
        }
        Ok(())
    }

    fn timed_out(&self) -> Error {
        Error::without_code(format!("there was no answer within {:?}", self.timeout))
    }

    /// Returns whether `source` became readable within `limit`.
    fn poll(&self, source: Option<BorrowedFd>, limit: Duration) -> Result<bool> {
        let source = source.map_or(-1, |fd| fd.as_raw_fd());
        let mut fds = [self.cancel_fd, source].map(|fd| sys::pollfd {
            fd,
            events: sys::POLLIN as _,
            revents: 0,
        });
        let began = Instant::now();
        loop {
            let left = limit.saturating_sub(began.elapsed());
            let milliseconds = ((left.as_micros() + 999) / 1000).min(i32::MAX as u128);
            // SAFETY: The count is the array's length.
            if unsafe { sys::poll(fds.as_mut_ptr(), fds.len() as _, milliseconds as _) } < 0 {
                let error = io::Error::last_os_error();
                if error.kind() != io::ErrorKind::Interrupted {
                    return Err(error.into());
                }
            } else if fds[0].revents != 0 {
                return Err(Error::new(Code::Interrupted, "the call was cancelled"));
            } else if fds[1].revents != 0 || began.elapsed() >= limit {
                return Ok(fds[1].revents != 0);
            }
        }
    }
}
