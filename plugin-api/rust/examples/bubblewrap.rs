//! A sandhost plugin whose sandboxes are made by bwrap. Sessions, files, plots, pools and policy
//! come from the host. `cargo doc --open -p sandhost-plugin-api` shows the API.
#![forbid(unsafe_code)]

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use sandhost_plugin_api::{
    export_plugin, is_root, Ability, Backend, Call, Code, Config, Error, GuestCommand, Limit, Log,
    Process, Report, Result, Spec, Started,
};

const AS_NOBODY: &str = "/usr/bin/setpriv --reuid=65534 --regid=65534 --clear-groups";

/// These arguments give bwrap's sandbox a read-only system, and copy the guest in from fd 3.
const CONFINEMENT: &str = "
    --unshare-all --new-session --die-with-parent --as-pid-1
    --ro-bind /usr /usr --symlink usr/bin /bin --symlink usr/lib /lib --symlink usr/lib64 /lib64
    --ro-bind-try /etc/alternatives /etc/alternatives --ro-bind-try /etc/hosts /etc/hosts
    --ro-bind-try /etc/matplotlibrc /etc/matplotlibrc
    --proc /proc --dev /dev --tmpfs /tmp --tmpfs /workspace --chdir /workspace
    --perms 0555 --file 3 /sandhost-guest --remount-ro /";

struct Bubblewrap {
    bwrap: PathBuf,
    guest: PathBuf,
}

impl Backend for Bubblewrap {
    const NAME: &'static str = "bubblewrap";
    const VERSION: &'static str = env!("CARGO_PKG_VERSION");
    const OPTIONS_SCHEMA: &'static str = r#"{
        "additionalProperties": false,
        "properties": {
            "bwrap": {"type": "string", "format": "path", "description": "Default: /usr/bin/bwrap"}
        }
    }"#;

    type Sandbox = Process;

    fn open(config: &Config, _log: Log, _call: &Call) -> Result<Self> {
        let bwrap = config.option("bwrap");
        Ok(Self {
            bwrap: bwrap.as_deref().unwrap_or("/usr/bin/bwrap").into(),
            guest: config.guest_path().into(),
        })
    }

    fn probe(&self, report: &Report, _call: &Call) -> Result<()> {
        if !self.bwrap.is_file() {
            let cure = "install bubblewrap, or set the option `bwrap`";
            return Err(Error::new(Code::Misconfigured, cure));
        }
        report.isolation("namespaces");
        report.ability(Ability::Loopback);
        report.ability(Ability::Terminal);
        report.ability(Ability::OwnRoot);
        report.ability(Ability::OwnPids);
        report.enforces(Limit::Memory, "measured by the guest");
        report.enforces(Limit::Disk, "measured by the guest");
        report.enforces(Limit::Processes, "RLIMIT_NPROC");
        Ok(())
    }

    fn create(&self, spec: &Spec, _call: &Call) -> Result<Started<Process>> {
        let mut command: Vec<OsString> = Vec::new();
        if is_root() {
            command.extend(AS_NOBODY.split_whitespace().map(OsString::from));
        }
        command.push(self.bwrap.clone().into());
        command.extend(CONFINEMENT.split_whitespace().map(OsString::from));
        let guest = GuestCommand::new("/sandhost-guest")
            .seal()
            .watch_memory(spec.memory_bytes)
            .watch_disk(spec.disk_bytes)
            .processes(spec.processes);
        command.extend(guest.into_words());
        let (process, stream) = Process::start(&command, &self.guest)?;
        Ok(Started::new(process, stream))
    }

    /// The host has closed the stream, so the guest is exiting, and that ends its pid namespace.
    fn destroy(&self, process: Process, _call: &Call) -> Result<()> {
        process.end(Duration::from_secs(5));
        Ok(())
    }
}

export_plugin!(Bubblewrap);
