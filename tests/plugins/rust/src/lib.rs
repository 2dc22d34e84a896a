//! A plugin that can offer each extension of the Rust crate. It logs every call, and panics in the
//! one that `panics_in` names. Its sandboxes are namespaces that commands enter. They hide none of
//! the machine's files, so run only the tests' own code in them.
#![forbid(unsafe_code)]

use std::ffi::OsString;
use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use sandhost_plugin_api::extension::{
    Changes, Exec, ExecTerms, Extension, Fork, Gc, LoadedFiles, Replay, Resume, Script, Sweep,
    TemplateSpec,
};
use sandhost_plugin_api::{
    export_plugin, Ability, Backend, Call, Config, GuestCommand, Level, Limit, Log, Process,
    Report, Result, SandboxState, Spec, Started,
};

const UNSHARE: &str = "/usr/bin/unshare -Urpnm --kill-child --mount-proc /bin/sh -ec";
const HOLD: &str = "for f in /tmp /var/tmp /srv; do mount -t tmpfs f $f; done; echo; read _";
const DECODE: &str = r#""$@" | while read _ _ x; do [ $x = end ] || echo $x | base64 -d; done"#;

struct Namespaces {
    log: Log,
    guest: PathBuf,
    offers: Vec<String>,
    panics_in: Option<String>,
    delay: Duration,
    drops_hang_up: AtomicBool,
    omits_stream: bool,
}

/// The namespaces end when `hold` closes.
struct Sandbox {
    hold: UnixStream,
    entered: Vec<Process>,
    holder: Process,
}

impl Sandbox {
    fn enter(&self, script: &str) -> Vec<OsString> {
        let ns = format!("/proc/{}/ns", self.holder.id().unwrap());
        let nsenter = format!(
            "/usr/bin/nsenter --preserve-credentials --user={ns}/user --mount={ns}/mnt \
             --net={ns}/net --pid={ns}/pid_for_children /usr/bin/env -C /srv /bin/sh -c"
        );
        let words = nsenter.split(' ').chain([script, "sh"]);
        words.map(OsString::from).collect()
    }

    fn run(&self, script: &str, argument: &str, input: &[u8]) -> Result<Vec<u8>> {
        let words = self.enter(script);
        let mut command = Command::new(&words[0]);
        command.args(&words[1..]).arg(argument).env_clear();
        let mut child = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()?;
        child.stdin.take().unwrap().write_all(input)?;
        Ok(child.wait_with_output()?.stdout)
    }
}

impl Namespaces {
    fn note(&self, call: &str, detail: impl std::fmt::Debug) {
        self.log
            .write(Level::Warning, &format!("{call} {detail:?}"));
        assert!(self.panics_in.as_deref() != Some(call), "a bug in {call}");
    }

    fn offers(&self, name: &str) -> bool {
        self.offers.iter().any(|each| each == name)
    }

    fn new_sandbox(&self, call: &Call) -> Result<Sandbox> {
        let command: Vec<_> = UNSHARE.split(' ').chain([HOLD]).collect();
        let (holder, mut hold) = Process::start(&command, &self.guest)?;
        call.wait_readable(&hold)?;
        hold.read_exact(&mut [0])?;
        call.sleep(self.delay)?;
        Ok(Sandbox {
            hold,
            entered: Vec::new(),
            holder,
        })
    }

    fn start(
        &self,
        sandbox: &mut Sandbox,
        script: &str,
        flags: GuestCommand,
    ) -> Result<UnixStream> {
        let mut command = sandbox.enter(script);
        command.push(self.guest.clone().into());
        command.extend(flags.into_words());
        let (process, stream) = Process::start(&command, &self.guest)?;
        sandbox.entered.push(process);
        Ok(stream)
    }

    fn start_guest(&self, sandbox: &mut Sandbox, flags: GuestCommand) -> Result<UnixStream> {
        self.start(sandbox, r#"exec "$@""#, flags)
    }
}

impl Backend for Namespaces {
    const NAME: &'static str = "extensions";
    const VERSION: &'static str = "7";
    const OPTIONS_SCHEMA: &'static str = r#"{"properties": {"delay": {"format": "duration"}}}"#;

    type Sandbox = Sandbox;

    fn open(config: &Config, log: Log, _call: &Call) -> Result<Self> {
        let backend = Self {
            log,
            guest: config.guest_path().into(),
            offers: config.list_option("offers"),
            panics_in: config.option("panics_in"),
            delay: Duration::from_millis(config.parse_option("delay")?.unwrap_or(0)),
            drops_hang_up: config.option("drops_hang_up").is_some().into(),
            omits_stream: config.option("omits_stream").is_some(),
        };
        let program = config.programs().remove(0);
        backend.note("open", (config.name(), program, config.options_json()));
        Ok(backend)
    }

    fn probe(&self, report: &Report, _call: &Call) -> Result<()> {
        self.note("probe", ());
        report.isolation("hardly");
        report.ability(Ability::OwnPids);
        report.enforces(Limit::Memory, "not at all");
        report.note("a note");
        report.memory_budget(8 << 30, 0);
        Ok(())
    }

    fn create(&self, spec: &Spec, call: &Call) -> Result<Started<Sandbox>> {
        let mut sandbox = self.new_sandbox(call)?;
        let required = GuestCommand::flags().require(spec).into_words();
        self.note("create", (spec.memory_bytes, required));
        if self.offers("exec") || self.omits_stream {
            return Ok(Started::without_stream(sandbox));
        }
        let mut flags = GuestCommand::flags();
        if self.offers("resume") {
            self.start_guest(&mut sandbox, flags.clone().detached(call.time_left()))?;
            flags = flags.attach();
        }
        let stream = self.start_guest(&mut sandbox, flags)?;
        Ok(Started::new(sandbox, stream))
    }

    fn inspect(&self, _sandbox: &Sandbox, _call: &Call) -> Result<SandboxState> {
        self.note("inspect", ());
        Ok(SandboxState::default().out_of_memory_kills(1))
    }

    fn destroy(&self, sandbox: Sandbox, call: &Call) -> Result<()> {
        drop(sandbox.hold);
        for process in sandbox.entered.into_iter().chain([sandbox.holder]) {
            process.end(call.time_left());
        }
        self.note("destroy", ());
        Ok(())
    }

    fn extensions(&self) -> Vec<Extension<Self>> {
        self.note("extensions", ());
        let named = |name: &String| match name.as_str() {
            "changes" => Extension::changes(),
            "exec" => Extension::exec(),
            "fork" => Extension::fork(),
            "gc" => Extension::gc(),
            "replay" => Extension::replay(),
            _ => Extension::resume(),
        };
        self.offers.iter().map(named).collect()
    }
}

impl Drop for Namespaces {
    fn drop(&mut self) {
        self.note("close", ());
    }
}

impl Changes for Namespaces {
    fn revision(&self) -> u64 {
        self.note("revision", ());
        5
    }

    fn watch(&self, loaded: &LoadedFiles) {
        let is_absolute = loaded.paths.first().map(|path| path.is_absolute());
        let is_recent = loaded.since.elapsed().unwrap() < Duration::from_secs(3600);
        self.note("watch", (loaded.revision, is_absolute, is_recent));
    }
}

impl Exec for Namespaces {
    fn exec(&self, sandbox: &Sandbox, command: &str, _call: &Call) -> Result<Vec<u8>> {
        // Only the command that makes the guest exit has so many set bits in its base64.
        if command.contains("////////////") {
            self.note("hang_up", ());
            if self.drops_hang_up.swap(false, Ordering::Relaxed) {
                return Ok(Vec::new());
            }
        }
        sandbox.run(command, "", b"")
    }

    fn upload(&self, sandbox: &Sandbox, path: &str, content: &[u8], _call: &Call) -> Result<()> {
        sandbox.run(r#"cat >"$1""#, path, content).map(drop)
    }

    fn terms(&self, _sandbox: &Sandbox, _call: &Call) -> Result<ExecTerms> {
        let mut terms = ExecTerms::default();
        terms.folder = Some("/srv".into());
        // With this quirk, a command is always running when the sandbox is to end.
        terms.kills_background = self.drops_hang_up.load(Ordering::Relaxed);
        terms.max_command_time = Some(Duration::from_secs(600));
        terms.guest_flags = GuestCommand::flags().processes(4321).into_words();
        Ok(terms)
    }
}

/// A template here is only a stand-in, and each of its forks starts cold.
struct Template(Log);

impl Drop for Template {
    fn drop(&mut self) {
        self.0.write(Level::Warning, "destroy_template");
    }
}

impl Fork for Namespaces {
    type Template = Template;
    const TEMPLATES_PERSIST: bool = true;

    fn create_template(&self, spec: &TemplateSpec, _call: &Call) -> Result<Template> {
        let words = GuestCommand::flags().template_arguments(spec);
        self.note("create_template", (words, spec.memory_bytes));
        Ok(Template(self.log.clone()))
    }

    fn fork(&self, template: &Template, spec: &Spec, call: &Call) -> Result<Started<Sandbox>> {
        template.0.write(Level::Warning, "fork");
        self.create(spec, call)
    }
}

impl Gc for Namespaces {
    fn collect(&self, sweep: &Sweep, _call: &Call) -> Result<()> {
        self.note("collect", ());
        sweep.removed(if sweep.is_dry_run() {
            "in theory"
        } else {
            "in fact"
        });
        Ok(())
    }
}

impl Replay for Namespaces {
    fn max_script_bytes(&self) -> u64 {
        100_000
    }

    fn replay(&self, _spec: &Spec, script: &Script, call: &Call) -> Result<Started<Sandbox>> {
        self.note("replay", script.timeout);
        let mut sandbox = self.new_sandbox(call)?;
        self.upload(&sandbox, "/var/tmp/script", script.content, call)?;
        let flags = GuestCommand::flags().replay("/var/tmp/script");
        let stream = self.start(&mut sandbox, DECODE, flags)?;
        Ok(Started::new(sandbox, stream))
    }
}

impl Resume for Namespaces {
    fn resume(&self, sandbox: &mut Sandbox, _call: &Call) -> Result<UnixStream> {
        self.note("resume", ());
        self.start_guest(sandbox, GuestCommand::flags().resume())
    }
}

export_plugin!(Namespaces);
