//! What a backend claims about its sandboxes.

use crate::boundary::{read_sized, text, without_nul};
use crate::sys;

/// Something that a backend's sandboxes can do. `sandhost plugin test` checks each claim.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Ability {
    /// Sockets work, on a loopback interface of the sandbox's own.
    Loopback,
    /// `/dev/ptmx` and `setsid` work.
    Terminal,
    /// The host's paths do not exist, and `/tmp` is private.
    OwnRoot,
    /// `/proc` works, and lists only the sandbox's processes.
    OwnPids,
    /// Code cannot open the guest's fds.
    HiddenGuest,
    /// The plugin enforces the whole policy, or refuses it.
    NativePolicy,
    /// The sandboxes run on the host's own machine.
    HostCpus,
    /// `sysconf` and `sched_getaffinity` give about the sandbox's limits.
    OwnSize,
    /// The files in `/proc` and `/sys` give them too.
    OwnSizeFiles,
    /// `/mnt/data` leads to the workspace.
    MntData,
}

impl Ability {
    fn name(self) -> &'static [u8] {
        without_nul(match self {
            Self::Loopback => sys::SANDHOST_ABILITY_LOOPBACK,
            Self::Terminal => sys::SANDHOST_ABILITY_TERMINAL,
            Self::OwnRoot => sys::SANDHOST_ABILITY_OWN_ROOT,
            Self::OwnPids => sys::SANDHOST_ABILITY_OWN_PIDS,
            Self::HiddenGuest => sys::SANDHOST_ABILITY_HIDDEN_GUEST,
            Self::NativePolicy => sys::SANDHOST_ABILITY_NATIVE_POLICY,
            Self::HostCpus => sys::SANDHOST_ABILITY_HOST_CPUS,
            Self::OwnSize => sys::SANDHOST_ABILITY_OWN_SIZE,
            Self::OwnSizeFiles => sys::SANDHOST_ABILITY_OWN_SIZE_FILES,
            Self::MntData => sys::SANDHOST_ABILITY_MNT_DATA,
        })
    }
}

/// A limit that a backend can enforce.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[repr(u32)]
#[allow(missing_docs)]
pub enum Limit {
    Memory = sys::SANDHOST_LIMIT_MEMORY,
    Cpus = sys::SANDHOST_LIMIT_CPUS,
    Processes = sys::SANDHOST_LIMIT_PROCESSES,
    Disk = sys::SANDHOST_LIMIT_DISK,
    Gpus = sys::SANDHOST_LIMIT_GPUS,
}

impl Limit {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Memory => "memory",
            Self::Cpus => "cpus",
            Self::Processes => "processes",
            Self::Disk => "disk",
            Self::Gpus => "gpus",
        }
    }
}

/// Receives what [`crate::Backend::probe`] finds.
#[derive(Debug)]
pub struct Report {
    original: *mut sys::sandhost_report,
    fields: sys::sandhost_report,
}

// SAFETY: In each method, the host's report is valid for as long as `self` is borrowed.
impl Report {
    /// The result must not outlive the host's call.
    pub(crate) unsafe fn new(original: *mut sys::sandhost_report) -> Self {
        Self {
            original,
            fields: read_sized(original),
        }
    }

    /// Gives a short name for the kind of isolation, which every result shows. This is required.
    pub fn isolation(&self, name: &str) {
        if let Some(isolation) = self.fields.isolation {
            unsafe { isolation(self.original, text(name.as_bytes())) }
        }
    }

    /// Claims an ability.
    pub fn ability(&self, claimed: Ability) {
        if let Some(ability) = self.fields.ability {
            unsafe { ability(self.original, text(claimed.name())) }
        }
    }

    /// Claims a limit, and says how it is enforced.
    pub fn enforces(&self, limit: Limit, how: &str) {
        let name = text(limit.name().as_bytes());
        if let Some(enforces) = self.fields.enforces {
            unsafe { enforces(self.original, name, text(how.as_bytes())) }
        }
    }

    /// Adds a line to the output of `sandhost doctor`.
    pub fn note(&self, line: &str) {
        if let Some(note) = self.fields.note {
            unsafe { note(self.original, text(line.as_bytes())) }
        }
    }

    /// Says how much memory the sandboxes may have at once, and how much each takes beyond its
    /// limit.
    pub fn memory_budget(&self, total_bytes: u64, overhead_bytes: u64) {
        if let Some(memory_budget) = self.fields.memory_budget {
            unsafe { memory_budget(self.original, total_bytes, overhead_bytes) }
        }
    }
}
