//! The extension `replay/1`.

use std::time::Duration;

use super::Extension;
use crate::backend::{backend_of, infallibly};
use crate::boundary::{answer_or, bytes, read_sized, size};
use crate::{sys, Backend, Call, Code, Result, Spec, Started};

/// Supports an engine that gives a sandbox no input once it has started. The host calls `replay` in
/// place of every `create`, and refuses sessions.
pub trait Replay: Backend {
    /// Returns the size of the longest script that the engine takes.
    fn max_script_bytes(&self) -> u64;

    /// Puts the script in a file, and starts the guest with `--replay FILE`. That guest prints lines
    /// of `sandhost N BASE64` and then `sandhost N end`. Write the decoded bytes to the stream.
    ///
    /// Give an error a code other than [`Code::Lost`] only if the guest certainly did not start. An
    /// error with no code, and a panic, count as `Lost`, so that code never runs twice.
    fn replay(&self, spec: &Spec, script: &Script, call: &Call) -> Result<Started<Self::Sandbox>>;
}

/// A whole request.
#[derive(Debug)]
#[non_exhaustive]
pub struct Script<'a> {
    /// All that the host would have sent on the stream.
    pub content: &'a [u8],
    /// How long the code may run. The guest stops it then.
    pub timeout: Duration,
}

impl<B: Replay> Extension<B> {
    const REPLAY: &'static sys::sandhost_replay_extension = &sys::sandhost_replay_extension {
        size: size::<sys::sandhost_replay_extension>(),
        max_script_bytes: Some(max_script_bytes::<B>),
        replay: Some(replay::<B>),
    };

    /// Offers [`Replay`].
    pub fn replay() -> Self {
        Self::new(sys::SANDHOST_EXTENSION_REPLAY, Self::REPLAY)
    }
}

unsafe extern "C" fn max_script_bytes<B: Replay>(handle: *mut sys::sandhost_backend) -> u64 {
    infallibly(handle, B::max_script_bytes)
}

unsafe extern "C" fn replay<B: Replay>(
    handle: *mut sys::sandhost_backend,
    spec: *const sys::sandhost_sandbox_spec,
    script: *const sys::sandhost_script,
    call: *mut sys::sandhost_call,
    started: *mut sys::sandhost_started,
) -> sys::sandhost_code {
    answer_or(Code::Lost, call, |call| {
        let fields = read_sized(script);
        let script = Script {
            content: bytes(fields.content),
            timeout: Duration::from_millis(fields.timeout_ms),
        };
        let made = backend_of::<B>(handle).replay(&Spec::new(spec), &script, call)?;
        made.hand_over(started);
        Ok(())
    })
}
