//! The trait that a plugin implements, and the table of C functions that call it.

use std::ffi::c_void;
use std::marker::PhantomData;
use std::os::unix::io::IntoRawFd;
use std::os::unix::net::UnixStream;
use std::ptr::null;

use crate::boundary::{
    answer, bytes, catch, from_handle, into_handle, read_sized, size, string, text,
};
use crate::extension::Extension;
use crate::sys::{self, sandhost_backend, sandhost_call, sandhost_code, sandhost_sandbox};
use crate::{Call, Config, Level, Limit, Log, Report, Result};

/// A configured backend. The host calls it from many threads at once, with every signal blocked,
/// and its methods may block. The host drops it after destroying all of its sandboxes.
pub trait Backend: Sized + Send + Sync + 'static {
    /// The plugin's name.
    const NAME: &'static str;
    /// The plugin's version.
    const VERSION: &'static str;
    /// A JSON Schema for the backend's `options`. By default it takes none.
    const OPTIONS_SCHEMA: &'static str = "";

    /// What the backend keeps for each sandbox.
    type Sandbox: Send + 'static;

    /// Makes a backend, without touching its engine. A process may open many.
    fn open(config: &Config, log: Log, call: &Call) -> Result<Self>;

    /// Fails if sandboxes cannot be made now, and otherwise describes them in `report`.
    fn probe(&self, report: &Report, call: &Call) -> Result<()>;

    /// Makes a sandbox with no network, and starts the guest in it. A failure must leave nothing.
    fn create(&self, spec: &Spec, call: &Call) -> Result<Started<Self::Sandbox>>;

    /// Says what the engine knows of a sandbox, after code has failed or the stream has broken.
    fn inspect(&self, _sandbox: &Self::Sandbox, _call: &Call) -> Result<SandboxState> {
        Ok(SandboxState::default())
    }

    /// Ends everything in the sandbox, and waits until it is gone. The host has closed its stream.
    fn destroy(&self, sandbox: Self::Sandbox, call: &Call) -> Result<()>;

    /// Lists the optional features that this backend offers. The host asks after `probe`.
    fn extensions(&self) -> Vec<Extension<Self>> {
        Vec::new()
    }
}

/// Describes the sandbox that the host wants. A limit of zero means no limit.
#[derive(Clone, Debug, Default)]
pub struct Spec {
    /// An id that is unique across hosts, of at most 19 characters of `[a-z0-9-]`.
    pub id: String,
    /// The limit on memory.
    pub memory_bytes: u64,
    /// The limit on files.
    pub disk_bytes: u64,
    /// The limit on CPU time, in thousandths of a CPU.
    pub millicpus: u32,
    /// The limit on processes.
    pub processes: u32,
    /// The number of GPUs to give the sandbox. Here zero means none.
    pub gpus: u32,
    required_limits: u32,
}

impl Spec {
    pub(crate) unsafe fn new(original: *const sys::sandhost_sandbox_spec) -> Self {
        let fields = read_sized(original);
        Self {
            id: string(fields.id),
            memory_bytes: fields.memory_bytes,
            disk_bytes: fields.disk_bytes,
            millicpus: fields.millicpus,
            processes: fields.processes,
            gpus: fields.gpus,
            required_limits: fields.required_limits,
        }
    }

    /// Returns whether the limit must be enforced or refused. The others are best effort.
    pub fn requires(&self, limit: Limit) -> bool {
        self.required_limits & limit as u32 != 0
    }
}

/// A new sandbox, which passes to the host.
#[derive(Debug)]
pub struct Started<S> {
    sandbox: S,
    stream: Option<UnixStream>,
}

impl<S> Started<S> {
    /// The far end of `stream` is the guest's standard input, output and error.
    pub fn new(sandbox: S, stream: UnixStream) -> Self {
        Self {
            sandbox,
            stream: Some(stream),
        }
    }

    /// Describes a sandbox of a backend with [`crate::extension::Exec`], which has no guest yet.
    pub fn without_stream(sandbox: S) -> Self {
        Self {
            sandbox,
            stream: None,
        }
    }

    pub(crate) unsafe fn hand_over(self, started: *mut sys::sandhost_started) {
        (*started).stream_fd = self.stream.map_or(-1, IntoRawFd::into_raw_fd);
        (*started).sandbox = into_handle(self.sandbox);
    }
}

/// The result of [`Backend::inspect`].
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct SandboxState {
    out_of_memory_kills: u32,
}

impl SandboxState {
    /// Says how many processes the memory limit has killed so far.
    pub fn out_of_memory_kills(mut self, count: u32) -> Self {
        self.out_of_memory_kills = count;
        self
    }
}

/// Closes the log when the backend has gone, even if that was by a panic.
struct OpenLog(Log);

impl Drop for OpenLog {
    fn drop(&mut self) {
        self.0.close();
    }
}

/// What a `sandhost_backend` points to.
struct Opened<B> {
    backend: B,
    log: OpenLog,
}

pub(crate) unsafe fn backend_of<'a, B>(handle: *mut sandhost_backend) -> &'a B {
    &(*handle.cast::<Opened<B>>()).backend
}

/// Runs the body of a call that cannot fail. After a panic, logs it and returns the default.
pub(crate) unsafe fn infallibly<B, T: Default>(
    handle: *mut sandhost_backend,
    body: impl FnOnce(&B) -> T,
) -> T {
    let opened = &*handle.cast::<Opened<B>>();
    logging_panic(&opened.log.0, || body(&opened.backend))
}

fn logging_panic<T: Default>(log: &Log, body: impl FnOnce() -> T) -> T {
    catch(body).unwrap_or_else(|error| {
        log.write(Level::Error, &error.to_string());
        T::default()
    })
}

/// Returns the table for `sandhost_plugin_entry`.
pub fn table<B: Backend>() -> *const sys::sandhost_plugin {
    Entry::<B>::TABLE
}

struct Entry<B>(PhantomData<B>);

impl<B: Backend> Entry<B> {
    const TABLE: &'static sys::sandhost_plugin = &sys::sandhost_plugin {
        abi_major: sys::SANDHOST_ABI_MAJOR,
        abi_minor: sys::SANDHOST_ABI_MINOR,
        size: size::<sys::sandhost_plugin>(),
        name: text(B::NAME.as_bytes()),
        version: text(B::VERSION.as_bytes()),
        options_schema: text(B::OPTIONS_SCHEMA.as_bytes()),
        open: Some(Self::open),
        close: Some(Self::close),
        probe: Some(Self::probe),
        create: Some(Self::create),
        inspect: Some(Self::inspect),
        destroy: Some(Self::destroy),
        extension: Some(Self::extension),
    };

    unsafe extern "C" fn open(
        services: *const sys::sandhost_services,
        config: *const sys::sandhost_backend_config,
        call: *mut sandhost_call,
        made: *mut *mut sandhost_backend,
    ) -> sandhost_code {
        answer(call, |call| {
            let log = OpenLog(Log::new(services));
            let backend = B::open(&Config::new(config), log.0.clone(), call)?;
            *made = into_handle(Opened { backend, log });
            Ok(())
        })
    }

    unsafe extern "C" fn close(handle: *mut sandhost_backend) {
        let Opened::<B> { backend, log } = from_handle(handle);
        logging_panic(&log.0, || drop(backend));
    }

    unsafe extern "C" fn probe(
        handle: *mut sandhost_backend,
        call: *mut sandhost_call,
        report: *mut sys::sandhost_report,
    ) -> sandhost_code {
        answer(call, |call| {
            backend_of::<B>(handle).probe(&Report::new(report), call)
        })
    }

    unsafe extern "C" fn create(
        handle: *mut sandhost_backend,
        spec: *const sys::sandhost_sandbox_spec,
        call: *mut sandhost_call,
        started: *mut sys::sandhost_started,
    ) -> sandhost_code {
        answer(call, |call| {
            let made = backend_of::<B>(handle).create(&Spec::new(spec), call)?;
            made.hand_over(started);
            Ok(())
        })
    }

    unsafe extern "C" fn inspect(
        handle: *mut sandhost_backend,
        sandbox: *mut sandhost_sandbox,
        call: *mut sandhost_call,
        state: *mut sys::sandhost_sandbox_state,
    ) -> sandhost_code {
        answer(call, |call| {
            let found = backend_of::<B>(handle).inspect(&*sandbox.cast(), call)?;
            (*state).out_of_memory_kills = found.out_of_memory_kills;
            Ok(())
        })
    }

    unsafe extern "C" fn destroy(
        handle: *mut sandhost_backend,
        sandbox: *mut sandhost_sandbox,
        call: *mut sandhost_call,
    ) -> sandhost_code {
        answer(call, |call| {
            backend_of::<B>(handle).destroy(from_handle(sandbox), call)
        })
    }

    unsafe extern "C" fn extension(
        handle: *mut sandhost_backend,
        name: sys::sandhost_text,
    ) -> *const c_void {
        let table = infallibly(handle, |backend: &B| {
            let offered = backend.extensions();
            offered.iter().find_map(|each| each.table_for(bytes(name)))
        });
        table.unwrap_or(null())
    }
}
