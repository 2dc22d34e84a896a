//! A sandbox that is one child process.

use std::ffi::{CString, OsStr};
use std::io;
use std::mem::zeroed;
use std::os::raw::{c_char, c_int};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::io::AsRawFd;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::ptr::{null, null_mut};
use std::time::{Duration, Instant};

use crate::{sys, Code, Error, Result};

/// Returns whether the host runs as root, in which case a sandbox needs another user.
pub fn is_root() -> bool {
    // SAFETY: The call has no preconditions.
    unsafe { sys::geteuid() == 0 }
}

/// Owns a child process. Dropping it kills the process and waits for it.
///
/// [`std::process::Command`] works in a plugin too, but it leaves the child every fd that the
/// embedding program has not made close-on-exec, and it cannot pass the guest's file.
#[derive(Debug)]
pub struct Process {
    /// This is empty once the process has been reaped, when the pid may mean another.
    pid: Option<sys::pid_t>,
}

impl Process {
    /// Starts `command`, whose first word is a program's path, and returns the host's end of its
    /// stream too. The process has the other end as its standard streams, the file at `guest_path`
    /// on fd 3, no other fd, and no environment.
    pub fn start(command: &[impl AsRef<OsStr>], guest_path: &Path) -> Result<(Self, UnixStream)> {
        let program = command
            .first()
            .ok_or_else(|| Error::new(Code::Misconfigured, "the command is empty"))?;
        spawn(command, guest_path).map_err(|why| {
            let program = Path::new(program).display();
            Error::new(Code::Unavailable, format!("cannot start {program}: {why}"))
        })
    }

    /// Returns the process's id, unless it has been seen to exit.
    pub fn id(&self) -> Option<u32> {
        self.pid.map(|pid| pid as u32)
    }

    /// Returns whether the process has exited, without waiting.
    pub fn has_exited(&mut self) -> bool {
        // SAFETY: The call takes a null status. It fails if the embedding program reaps children.
        self.pid = self
            .pid
            .filter(|&pid| unsafe { sys::waitpid(pid, null_mut(), sys::WNOHANG as c_int) } == 0);
        self.pid.is_none()
    }

    /// Waits for the process to exit, and kills it if that takes longer than `grace`.
    pub fn end(mut self, grace: Duration) {
        self.wait(grace);
    }

    fn wait(&mut self, limit: Duration) {
        let began = Instant::now();
        while !self.has_exited() && began.elapsed() < limit {
            std::thread::sleep(Duration::from_millis(1));
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if let (false, Some(pid)) = (self.has_exited(), self.pid) {
            // SAFETY: The call has no preconditions.
            unsafe { sys::kill(pid, sys::SIGKILL as c_int) };
            self.wait(Duration::MAX);
        }
    }
}

/// The functions of `posix_spawn` return an error's number.
fn check(error: c_int) -> io::Result<()> {
    match error {
        0 => Ok(()),
        _ => Err(io::Error::from_raw_os_error(error)),
    }
}

struct FileActions(sys::posix_spawn_file_actions_t);

impl Drop for FileActions {
    fn drop(&mut self) {
        // SAFETY: The actions have been initialised, and are not used again.
        unsafe { sys::posix_spawn_file_actions_destroy(&mut self.0) };
    }
}

fn spawn(command: &[impl AsRef<OsStr>], guest_path: &Path) -> io::Result<(Process, UnixStream)> {
    let words = command
        .iter()
        .map(|word| CString::new(word.as_ref().as_bytes()))
        .collect::<Result<Vec<_>, _>>()?;
    let mut arguments: Vec<_> = words.iter().map(|word| word.as_ptr()).collect();
    arguments.push(null());
    let no_environment = [null_mut::<c_char>()];
    let guest = CString::new(guest_path.as_os_str().as_bytes())?;
    let (host_end, guest_end) = UnixStream::pair()?;
    let mut pid = 0;
    // SAFETY: Both arrays end in a null pointer, and every string outlives the calls.
    unsafe {
        let mut owner = FileActions(zeroed());
        let actions = &mut owner.0;
        check(sys::posix_spawn_file_actions_init(actions))?;
        for fd in 0..3 {
            let stream = guest_end.as_raw_fd();
            check(sys::posix_spawn_file_actions_adddup2(actions, stream, fd))?;
        }
        let (guest, flags) = (guest.as_ptr(), sys::O_RDONLY as c_int);
        check(sys::posix_spawn_file_actions_addopen(
            actions, 3, guest, flags, 0,
        ))?;
        check(sys::posix_spawn_file_actions_addclosefrom_np(actions, 4))?;
        check(sys::posix_spawn(
            &mut pid,
            arguments[0],
            actions,
            null(),
            arguments.as_ptr().cast(),
            no_environment.as_ptr(),
        ))?;
    }
    Ok((Process { pid: Some(pid) }, host_end))
}
