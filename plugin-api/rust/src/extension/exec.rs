//! The extension `exec/1`.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::time::Duration;

use super::Extension;
use crate::backend::backend_of;
use crate::boundary::{answer, bytes, read_sized, size, string, text};
use crate::{sys, Backend, Call, Result};

/// Supports an engine that only runs commands and takes files. Its [`Backend::create`] starts no
/// guest, and returns [`crate::Started::without_stream`].
///
/// Calls on one sandbox may overlap. The host retries them, and allows for one that takes effect
/// twice. Fail with [`crate::Code::Lost`] if the sandbox has ended.
pub trait Exec: Backend {
    /// Runs a line for `sh -c`, and returns its standard output whatever its exit status.
    fn exec(&self, sandbox: &Self::Sandbox, command: &str, call: &Call) -> Result<Vec<u8>>;

    /// Makes or replaces the file at the absolute `path`, whose folder exists.
    fn upload(
        &self,
        sandbox: &Self::Sandbox,
        path: &str,
        content: &[u8],
        call: &Call,
    ) -> Result<()>;

    /// Describes the engine's limits. The host calls it once for each sandbox, before the others.
    fn terms(&self, _sandbox: &Self::Sandbox, _call: &Call) -> Result<ExecTerms> {
        Ok(ExecTerms::default())
    }
}

/// The limits and quirks of an engine. Set its fields on `ExecTerms::default()`, in which each has
/// the host's default.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ExecTerms {
    /// The engine runs only one of a sandbox's commands at a time.
    pub one_at_a_time: bool,
    /// When a command ends, the engine kills even those of its processes that have left its
    /// session. This cannot go with `one_at_a_time`.
    pub kills_background: bool,
    /// The longest command line that the engine takes.
    pub max_command_bytes: Option<u64>,
    /// The most output that it returns.
    pub max_output_bytes: Option<u64>,
    /// The longest that it lets a command run.
    pub max_command_time: Option<Duration>,
    /// The folder in which the host makes one of its own, for the guest and the workspace.
    pub folder: Option<String>,
    /// The guest's flags, as [`crate::GuestCommand::flags`] builds them.
    pub guest_flags: Vec<OsString>,
}

impl ExecTerms {
    unsafe fn hand_over(&self, terms: *mut sys::sandhost_exec_terms) {
        (*terms).quirks = (self.one_at_a_time as u32 * sys::SANDHOST_EXEC_ONE_AT_A_TIME)
            | (self.kills_background as u32 * sys::SANDHOST_EXEC_KILLS_BACKGROUND);
        (*terms).max_command_bytes = self.max_command_bytes.unwrap_or(0);
        (*terms).max_output_bytes = self.max_output_bytes.unwrap_or(0);
        let milliseconds = self.max_command_time.map_or(0, |time| time.as_millis());
        (*terms).max_command_ms = milliseconds.try_into().unwrap_or(u64::MAX);
        let fields = read_sized(terms);
        if let (Some(folder), Some(path)) = (fields.folder, &self.folder) {
            folder(terms, text(path.as_bytes()));
        }
        if let Some(guest_flag) = fields.guest_flag {
            for word in &self.guest_flags {
                guest_flag(terms, text(word.as_bytes()));
            }
        }
    }
}

impl<B: Exec> Extension<B>
where
    B::Sandbox: Sync,
{
    const EXEC: &'static sys::sandhost_exec_extension = &sys::sandhost_exec_extension {
        size: size::<sys::sandhost_exec_extension>(),
        exec: Some(exec::<B>),
        upload: Some(upload::<B>),
        terms: Some(terms::<B>),
    };

    /// Offers [`Exec`].
    pub fn exec() -> Self {
        Self::new(sys::SANDHOST_EXTENSION_EXEC, Self::EXEC)
    }
}

unsafe extern "C" fn exec<B: Exec>(
    handle: *mut sys::sandhost_backend,
    sandbox: *mut sys::sandhost_sandbox,
    command: sys::sandhost_text,
    call: *mut sys::sandhost_call,
    output: *mut sys::sandhost_exec_output,
) -> sys::sandhost_code {
    answer(call, |call| {
        let printed = backend_of::<B>(handle).exec(&*sandbox.cast(), &string(command), call)?;
        if let Some(write) = read_sized(output).write {
            write(output, text(&printed));
        }
        Ok(())
    })
}

unsafe extern "C" fn upload<B: Exec>(
    handle: *mut sys::sandhost_backend,
    sandbox: *mut sys::sandhost_sandbox,
    path: sys::sandhost_text,
    content: sys::sandhost_text,
    call: *mut sys::sandhost_call,
) -> sys::sandhost_code {
    answer(call, |call| {
        backend_of::<B>(handle).upload(&*sandbox.cast(), &string(path), bytes(content), call)
    })
}

unsafe extern "C" fn terms<B: Exec>(
    handle: *mut sys::sandhost_backend,
    sandbox: *mut sys::sandhost_sandbox,
    call: *mut sys::sandhost_call,
    terms: *mut sys::sandhost_exec_terms,
) -> sys::sandhost_code {
    answer(call, |call| {
        let given = backend_of::<B>(handle).terms(&*sandbox.cast(), call)?;
        given.hand_over(terms);
        Ok(())
    })
}
