//! The guest's command line.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::io::RawFd;
use std::time::Duration;

use crate::boundary::without_nul;
use crate::extension::TemplateSpec;
use crate::{sys, Limit, Spec};

/// The guest's executable is always smaller than this.
pub const GUEST_MAX_BYTES: u64 = sys::SANDHOST_GUEST_MAX_BYTES as u64;

/// Where the workspace and `$TMPDIR` are kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Storage {
    Memory,
    Disk,
}

/// What the guest's scratch folder holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scratch {
    /// The code's `$TMPDIR`.
    Tmp,
    /// The workspace too.
    All,
}

/// Builds the guest's command line. Each method appends the flag of the same name, which
/// `<sandhost/guest.h>` describes.
///
/// ```
/// use sandhost_plugin_api::GuestCommand;
///
/// let command = GuestCommand::new("/sandhost-guest").seal().watch_memory(4096);
/// assert_eq!(command.into_words(), ["/sandhost-guest", "--seal", "--watch-memory", "4096"]);
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct GuestCommand(Vec<OsString>);

/// Defines the methods for the flags whose value is absent, a text or a number.
macro_rules! flags {
    ($($name:ident() = $flag:ident;)*) => {$(
        #[doc = concat!("Appends `", stringify!($flag), "`.")]
        pub fn $name(self) -> Self {
            self.flag(sys::$flag)
        }
    )*};
    ($($name:ident($value:ident) = $flag:ident;)*) => {$(
        #[doc = concat!("Appends `", stringify!($flag), "`.")]
        pub fn $name(self, $value: impl AsRef<OsStr>) -> Self {
            self.flag(sys::$flag).word($value)
        }
    )*};
    ($($name:ident($value:ident: $number:ty) = $flag:ident;)*) => {$(
        #[doc = concat!("Appends `", stringify!($flag), "`.")]
        pub fn $name(self, $value: $number) -> Self {
            self.flag(sys::$flag).word($value.to_string())
        }
    )*};
}

impl GuestCommand {
    /// Starts with the guest's path, as the sandbox sees it.
    pub fn new(path: impl AsRef<OsStr>) -> Self {
        Self::flags().word(path)
    }

    /// Starts with no path, for a list of flags alone.
    pub fn flags() -> Self {
        Self(Vec::new())
    }

    /// Returns the whole command line.
    pub fn into_words(self) -> Vec<OsString> {
        self.0
    }

    flags! {
        on_gvisor() = SANDHOST_GUEST_ON_GVISOR;
        emulated() = SANDHOST_GUEST_EMULATED;
        dumpable() = SANDHOST_GUEST_DUMPABLE;
        seal() = SANDHOST_GUEST_SEAL;
        check_mounts() = SANDHOST_GUEST_CHECK_MOUNTS;
        kept() = SANDHOST_GUEST_KEPT;
        resumable() = SANDHOST_GUEST_RESUMABLE;
        attach() = SANDHOST_GUEST_ATTACH;
        resume() = SANDHOST_GUEST_RESUME;
        survey() = SANDHOST_GUEST_SURVEY;
        supervise() = SANDHOST_GUEST_SUPERVISE;
    }

    flags! {
        program(mapping) = SANDHOST_GUEST_PROGRAM;
        system(path) = SANDHOST_GUEST_SYSTEM;
        workspace(folder) = SANDHOST_GUEST_WORKSPACE;
        link(path) = SANDHOST_GUEST_LINK;
        watch_growth(folder) = SANDHOST_GUEST_WATCH_GROWTH;
        cgroup(folder) = SANDHOST_GUEST_CGROUP;
        canary(addresses) = SANDHOST_GUEST_CANARY;
        guard(path) = SANDHOST_GUEST_GUARD;
        unset(name) = SANDHOST_GUEST_UNSET;
        replay(file) = SANDHOST_GUEST_REPLAY;
    }

    // An fd here is a number in the guest's process, so this process does not own it.
    flags! {
        show_memory(bytes: u64) = SANDHOST_GUEST_SHOW_MEMORY;
        show_cpus(count: u32) = SANDHOST_GUEST_SHOW_CPUS;
        first_cpu(index: u32) = SANDHOST_GUEST_FIRST_CPU;
        size_calls(fd: RawFd) = SANDHOST_GUEST_SIZE_CALLS;
        size_files(fd: RawFd) = SANDHOST_GUEST_SIZE_FILES;
        watch_memory(bytes: u64) = SANDHOST_GUEST_WATCH_MEMORY;
        watch_disk(bytes: u64) = SANDHOST_GUEST_WATCH_DISK;
        processes(count: u32) = SANDHOST_GUEST_PROCESSES;
        landlock_fd(fd: RawFd) = SANDHOST_GUEST_LANDLOCK_FD;
        cgroup_memory(bytes: u64) = SANDHOST_GUEST_CGROUP_MEMORY;
        memory_events(fd: RawFd) = SANDHOST_GUEST_MEMORY_EVENTS;
        expect_memory(bytes: u64) = SANDHOST_GUEST_EXPECT_MEMORY;
        expect_millicpus(count: u32) = SANDHOST_GUEST_EXPECT_MILLICPUS;
        expect_processes(count: u32) = SANDHOST_GUEST_EXPECT_PROCESSES;
        adopt(pid: u32) = SANDHOST_GUEST_ADOPT;
        pause(fd: RawFd) = SANDHOST_GUEST_PAUSE;
    }

    /// Appends `SANDHOST_GUEST_STORAGE`.
    pub fn storage(self, place: Storage) -> Self {
        self.flag(sys::SANDHOST_GUEST_STORAGE).word(match place {
            Storage::Memory => "memory",
            Storage::Disk => "disk",
        })
    }

    /// Appends `SANDHOST_GUEST_SCRATCH`.
    pub fn scratch(self, content: Scratch) -> Self {
        self.flag(sys::SANDHOST_GUEST_SCRATCH).word(match content {
            Scratch::Tmp => "tmp",
            Scratch::All => "all",
        })
    }

    /// Appends `SANDHOST_GUEST_KEEP`.
    pub fn keep(self, timeout: Duration) -> Self {
        self.flag(sys::SANDHOST_GUEST_KEEP)
            .word(timeout.as_millis().to_string())
    }

    /// Appends `SANDHOST_GUEST_DETACHED`.
    pub fn detached(self, timeout: Duration) -> Self {
        self.flag(sys::SANDHOST_GUEST_DETACHED)
            .word(timeout.as_millis().to_string())
    }

    /// Appends `SANDHOST_GUEST_REQUIRE` for each limit that `spec` requires and the guest can check.
    pub fn require(mut self, spec: &Spec) -> Self {
        for limit in [Limit::Memory, Limit::Cpus, Limit::Processes, Limit::Disk] {
            if spec.requires(limit) {
                self = self.flag(sys::SANDHOST_GUEST_REQUIRE).word(limit.name());
            }
        }
        self
    }

    /// Appends the host's arguments for a template. No flag may follow, so it ends the command.
    pub fn template_arguments(self, spec: &TemplateSpec) -> Vec<OsString> {
        spec.arguments.iter().fold(self, Self::word).into_words()
    }

    fn flag(self, constant: &[u8]) -> Self {
        self.word(OsStr::from_bytes(without_nul(constant)))
    }

    fn word(mut self, word: impl AsRef<OsStr>) -> Self {
        self.0.push(word.as_ref().to_owned());
        self
    }
}
