//! The C ABI and a few functions of libc. tools/rust-bindings generates this file.

pub const SANDHOST_GUEST_MAX_BYTES: u32 = 921600;
pub const SANDHOST_GUEST_PROGRAM: &[u8; 10usize] = b"--program\0";
pub const SANDHOST_GUEST_SYSTEM: &[u8; 9usize] = b"--system\0";
pub const SANDHOST_GUEST_WORKSPACE: &[u8; 12usize] = b"--workspace\0";
pub const SANDHOST_GUEST_ON_GVISOR: &[u8; 12usize] = b"--on-gvisor\0";
pub const SANDHOST_GUEST_EMULATED: &[u8; 11usize] = b"--emulated\0";
pub const SANDHOST_GUEST_DUMPABLE: &[u8; 11usize] = b"--dumpable\0";
pub const SANDHOST_GUEST_LINK: &[u8; 7usize] = b"--link\0";
pub const SANDHOST_GUEST_SHOW_MEMORY: &[u8; 14usize] = b"--show-memory\0";
pub const SANDHOST_GUEST_SHOW_CPUS: &[u8; 12usize] = b"--show-cpus\0";
pub const SANDHOST_GUEST_FIRST_CPU: &[u8; 12usize] = b"--first-cpu\0";
pub const SANDHOST_GUEST_SIZE_CALLS: &[u8; 13usize] = b"--size-calls\0";
pub const SANDHOST_GUEST_SIZE_FILES: &[u8; 13usize] = b"--size-files\0";
pub const SANDHOST_GUEST_WATCH_MEMORY: &[u8; 15usize] = b"--watch-memory\0";
pub const SANDHOST_GUEST_WATCH_DISK: &[u8; 13usize] = b"--watch-disk\0";
pub const SANDHOST_GUEST_WATCH_GROWTH: &[u8; 15usize] = b"--watch-growth\0";
pub const SANDHOST_GUEST_STORAGE: &[u8; 10usize] = b"--storage\0";
pub const SANDHOST_GUEST_PROCESSES: &[u8; 12usize] = b"--processes\0";
pub const SANDHOST_GUEST_SEAL: &[u8; 7usize] = b"--seal\0";
pub const SANDHOST_GUEST_LANDLOCK_FD: &[u8; 14usize] = b"--landlock-fd\0";
pub const SANDHOST_GUEST_CGROUP: &[u8; 9usize] = b"--cgroup\0";
pub const SANDHOST_GUEST_CGROUP_MEMORY: &[u8; 16usize] = b"--cgroup-memory\0";
pub const SANDHOST_GUEST_MEMORY_EVENTS: &[u8; 16usize] = b"--memory-events\0";
pub const SANDHOST_GUEST_EXPECT_MEMORY: &[u8; 16usize] = b"--expect-memory\0";
pub const SANDHOST_GUEST_EXPECT_MILLICPUS: &[u8; 19usize] = b"--expect-millicpus\0";
pub const SANDHOST_GUEST_EXPECT_PROCESSES: &[u8; 19usize] = b"--expect-processes\0";
pub const SANDHOST_GUEST_REQUIRE: &[u8; 10usize] = b"--require\0";
pub const SANDHOST_GUEST_CHECK_MOUNTS: &[u8; 15usize] = b"--check-mounts\0";
pub const SANDHOST_GUEST_CANARY: &[u8; 9usize] = b"--canary\0";
pub const SANDHOST_GUEST_KEEP: &[u8; 7usize] = b"--keep\0";
pub const SANDHOST_GUEST_KEPT: &[u8; 7usize] = b"--kept\0";
pub const SANDHOST_GUEST_RESUMABLE: &[u8; 12usize] = b"--resumable\0";
pub const SANDHOST_GUEST_DETACHED: &[u8; 11usize] = b"--detached\0";
pub const SANDHOST_GUEST_ATTACH: &[u8; 9usize] = b"--attach\0";
pub const SANDHOST_GUEST_RESUME: &[u8; 9usize] = b"--resume\0";
pub const SANDHOST_GUEST_GUARD: &[u8; 8usize] = b"--guard\0";
pub const SANDHOST_GUEST_SURVEY: &[u8; 9usize] = b"--survey\0";
pub const SANDHOST_GUEST_UNSET: &[u8; 8usize] = b"--unset\0";
pub const SANDHOST_GUEST_SUPERVISE: &[u8; 12usize] = b"--supervise\0";
pub const SANDHOST_GUEST_SCRATCH: &[u8; 10usize] = b"--scratch\0";
pub const SANDHOST_GUEST_RELAYED: &[u8; 10usize] = b"--relayed\0";
pub const SANDHOST_GUEST_RELAY: &[u8; 8usize] = b"--relay\0";
pub const SANDHOST_GUEST_REPLAY: &[u8; 9usize] = b"--replay\0";
pub const SANDHOST_GUEST_ADOPT: &[u8; 8usize] = b"--adopt\0";
pub const SANDHOST_GUEST_PAUSE: &[u8; 8usize] = b"--pause\0";
pub const SANDHOST_GUEST_TEMPLATE: &[u8; 11usize] = b"--template\0";
pub const SANDHOST_GUEST_HELP: &[u8; 7usize] = b"--help\0";
pub const O_RDONLY: u32 = 0;
pub const POLLIN: u32 = 1;
pub const SANDHOST_ABI_MAJOR: u32 = 1;
pub const SANDHOST_ABI_MINOR: u32 = 1;
pub const SANDHOST_ABILITY_LOOPBACK: &[u8; 9usize] = b"loopback\0";
pub const SANDHOST_ABILITY_TERMINAL: &[u8; 9usize] = b"terminal\0";
pub const SANDHOST_ABILITY_OWN_ROOT: &[u8; 9usize] = b"own_root\0";
pub const SANDHOST_ABILITY_OWN_PIDS: &[u8; 9usize] = b"own_pids\0";
pub const SANDHOST_ABILITY_HIDDEN_GUEST: &[u8; 13usize] = b"hidden_guest\0";
pub const SANDHOST_ABILITY_SESSIONS: &[u8; 9usize] = b"sessions\0";
pub const SANDHOST_ABILITY_LIVE_INPUT: &[u8; 11usize] = b"live_input\0";
pub const SANDHOST_ABILITY_RESUMABLE: &[u8; 10usize] = b"resumable\0";
pub const SANDHOST_ABILITY_NATIVE_POLICY: &[u8; 14usize] = b"native_policy\0";
pub const SANDHOST_ABILITY_HOST_CPUS: &[u8; 10usize] = b"host_cpus\0";
pub const SANDHOST_ABILITY_OWN_SIZE: &[u8; 9usize] = b"own_size\0";
pub const SANDHOST_ABILITY_OWN_SIZE_FILES: &[u8; 15usize] = b"own_size_files\0";
pub const SANDHOST_ABILITY_MNT_DATA: &[u8; 9usize] = b"mnt_data\0";
pub const SANDHOST_EXTENSION_FORK: &[u8; 7usize] = b"fork/1\0";
pub const SANDHOST_EXTENSION_REPLAY: &[u8; 9usize] = b"replay/1\0";
pub const SANDHOST_EXTENSION_RESUME: &[u8; 9usize] = b"resume/1\0";
pub const SANDHOST_EXTENSION_EXEC: &[u8; 7usize] = b"exec/1\0";
pub const SANDHOST_EXTENSION_GC: &[u8; 5usize] = b"gc/1\0";
pub const SANDHOST_EXTENSION_CHANGES: &[u8; 10usize] = b"changes/1\0";
pub const SIGKILL: u32 = 9;
pub const WNOHANG: u32 = 1;
pub type __int32_t = ::std::os::raw::c_int;
pub type __uint32_t = ::std::os::raw::c_uint;
pub type __uint64_t = ::std::os::raw::c_ulong;
pub type __uid_t = ::std::os::raw::c_uint;
pub type __mode_t = ::std::os::raw::c_uint;
pub type __pid_t = ::std::os::raw::c_int;
pub type mode_t = __mode_t;
pub type pid_t = __pid_t;
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct __sigset_t {
    pub __val: [::std::os::raw::c_ulong; 16usize],
}
pub type nfds_t = ::std::os::raw::c_ulong;
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct pollfd {
    pub fd: ::std::os::raw::c_int,
    pub events: ::std::os::raw::c_short,
    pub revents: ::std::os::raw::c_short,
}
extern "C" {
    pub fn poll(
        __fds: *mut pollfd,
        __nfds: nfds_t,
        __timeout: ::std::os::raw::c_int,
    ) -> ::std::os::raw::c_int;
}
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct sandhost_text {
    pub data: *const ::std::os::raw::c_char,
    pub length: u64,
}
pub type sandhost_code = i32;
pub const SANDHOST_OK: _bindgen_ty_1 = 0;
pub const SANDHOST_UNAVAILABLE: _bindgen_ty_1 = 1;
pub const SANDHOST_MISCONFIGURED: _bindgen_ty_1 = 2;
pub const SANDHOST_REFUSED: _bindgen_ty_1 = 3;
pub const SANDHOST_INTERRUPTED: _bindgen_ty_1 = 4;
pub const SANDHOST_LOST: _bindgen_ty_1 = 5;
pub type _bindgen_ty_1 = ::std::os::raw::c_uint;
pub const SANDHOST_LOG_DEBUG: _bindgen_ty_2 = 0;
pub const SANDHOST_LOG_INFO: _bindgen_ty_2 = 1;
pub const SANDHOST_LOG_WARNING: _bindgen_ty_2 = 2;
pub const SANDHOST_LOG_ERROR: _bindgen_ty_2 = 3;
pub type _bindgen_ty_2 = ::std::os::raw::c_uint;
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct sandhost_services {
    pub size: u32,
    pub abi_minor: u32,
    pub log: ::std::option::Option<
        unsafe extern "C" fn(self_: *const sandhost_services, level: i32, message: sandhost_text),
    >,
    pub extension: ::std::option::Option<
        unsafe extern "C" fn(
            self_: *const sandhost_services,
            name: sandhost_text,
        ) -> *const ::std::os::raw::c_void,
    >,
}
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct sandhost_call {
    pub size: u32,
    pub cancel_fd: i32,
    pub timeout_ms: u64,
    pub explain: ::std::option::Option<
        unsafe extern "C" fn(self_: *mut sandhost_call, message: sandhost_text),
    >,
}
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct sandhost_backend_config {
    pub size: u32,
    pub program_count: u32,
    pub programs: *const sandhost_text,
    pub name: sandhost_text,
    pub options_json: sandhost_text,
    pub option: ::std::option::Option<
        unsafe extern "C" fn(
            self_: *const sandhost_backend_config,
            name: sandhost_text,
        ) -> sandhost_text,
    >,
    pub guest_path: sandhost_text,
    pub plugin_folder: sandhost_text,
    pub policy_json: sandhost_text,
}
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct sandhost_report {
    pub size: u32,
    pub isolation: ::std::option::Option<
        unsafe extern "C" fn(self_: *mut sandhost_report, name: sandhost_text),
    >,
    pub ability: ::std::option::Option<
        unsafe extern "C" fn(self_: *mut sandhost_report, name: sandhost_text),
    >,
    pub enforces: ::std::option::Option<
        unsafe extern "C" fn(self_: *mut sandhost_report, limit: sandhost_text, how: sandhost_text),
    >,
    pub note: ::std::option::Option<
        unsafe extern "C" fn(self_: *mut sandhost_report, text: sandhost_text),
    >,
    pub memory_budget: ::std::option::Option<
        unsafe extern "C" fn(self_: *mut sandhost_report, total_bytes: u64, overhead_bytes: u64),
    >,
}
pub const SANDHOST_LIMIT_MEMORY: _bindgen_ty_3 = 1;
pub const SANDHOST_LIMIT_CPUS: _bindgen_ty_3 = 2;
pub const SANDHOST_LIMIT_PROCESSES: _bindgen_ty_3 = 4;
pub const SANDHOST_LIMIT_DISK: _bindgen_ty_3 = 8;
pub const SANDHOST_LIMIT_GPUS: _bindgen_ty_3 = 16;
pub type _bindgen_ty_3 = ::std::os::raw::c_uint;
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct sandhost_sandbox_spec {
    pub size: u32,
    pub required_limits: u32,
    pub id: sandhost_text,
    pub memory_bytes: u64,
    pub disk_bytes: u64,
    pub millicpus: u32,
    pub processes: u32,
    pub gpus: u32,
}
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct sandhost_backend {
    _unused: [u8; 0],
}
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct sandhost_sandbox {
    _unused: [u8; 0],
}
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct sandhost_template {
    _unused: [u8; 0],
}
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct sandhost_started {
    pub size: u32,
    pub stream_fd: i32,
    pub sandbox: *mut sandhost_sandbox,
}
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct sandhost_sandbox_state {
    pub size: u32,
    pub out_of_memory_kills: u32,
}
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct sandhost_plugin {
    pub abi_major: u32,
    pub abi_minor: u32,
    pub size: u32,
    pub name: sandhost_text,
    pub version: sandhost_text,
    pub options_schema: sandhost_text,
    pub open: ::std::option::Option<
        unsafe extern "C" fn(
            services: *const sandhost_services,
            config: *const sandhost_backend_config,
            call: *mut sandhost_call,
            backend: *mut *mut sandhost_backend,
        ) -> sandhost_code,
    >,
    pub close: ::std::option::Option<unsafe extern "C" fn(backend: *mut sandhost_backend)>,
    pub probe: ::std::option::Option<
        unsafe extern "C" fn(
            backend: *mut sandhost_backend,
            call: *mut sandhost_call,
            report: *mut sandhost_report,
        ) -> sandhost_code,
    >,
    pub create: ::std::option::Option<
        unsafe extern "C" fn(
            backend: *mut sandhost_backend,
            spec: *const sandhost_sandbox_spec,
            call: *mut sandhost_call,
            started: *mut sandhost_started,
        ) -> sandhost_code,
    >,
    pub inspect: ::std::option::Option<
        unsafe extern "C" fn(
            backend: *mut sandhost_backend,
            sandbox: *mut sandhost_sandbox,
            call: *mut sandhost_call,
            state: *mut sandhost_sandbox_state,
        ) -> sandhost_code,
    >,
    pub destroy: ::std::option::Option<
        unsafe extern "C" fn(
            backend: *mut sandhost_backend,
            sandbox: *mut sandhost_sandbox,
            call: *mut sandhost_call,
        ) -> sandhost_code,
    >,
    pub extension: ::std::option::Option<
        unsafe extern "C" fn(
            backend: *mut sandhost_backend,
            name: sandhost_text,
        ) -> *const ::std::os::raw::c_void,
    >,
}
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct sandhost_template_spec {
    pub size: u32,
    pub argument_count: u32,
    pub arguments: *const sandhost_text,
    pub environment: *const sandhost_text,
    pub environment_count: u32,
    pub millicpus: u32,
    pub memory_bytes: u64,
}
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct sandhost_fork_extension {
    pub size: u32,
    pub create_template: ::std::option::Option<
        unsafe extern "C" fn(
            backend: *mut sandhost_backend,
            spec: *const sandhost_template_spec,
            call: *mut sandhost_call,
            made: *mut *mut sandhost_template,
        ) -> sandhost_code,
    >,
    pub fork: ::std::option::Option<
        unsafe extern "C" fn(
            backend: *mut sandhost_backend,
            source: *mut sandhost_template,
            spec: *const sandhost_sandbox_spec,
            call: *mut sandhost_call,
            started: *mut sandhost_started,
        ) -> sandhost_code,
    >,
    pub destroy_template: ::std::option::Option<
        unsafe extern "C" fn(backend: *mut sandhost_backend, source: *mut sandhost_template),
    >,
    pub templates_persist: u32,
}
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct sandhost_script {
    pub size: u32,
    pub content: sandhost_text,
    pub timeout_ms: u64,
}
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct sandhost_replay_extension {
    pub size: u32,
    pub max_script_bytes:
        ::std::option::Option<unsafe extern "C" fn(backend: *mut sandhost_backend) -> u64>,
    pub replay: ::std::option::Option<
        unsafe extern "C" fn(
            backend: *mut sandhost_backend,
            spec: *const sandhost_sandbox_spec,
            script: *const sandhost_script,
            call: *mut sandhost_call,
            started: *mut sandhost_started,
        ) -> sandhost_code,
    >,
}
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct sandhost_resume_extension {
    pub size: u32,
    pub resume: ::std::option::Option<
        unsafe extern "C" fn(
            backend: *mut sandhost_backend,
            sandbox: *mut sandhost_sandbox,
            call: *mut sandhost_call,
            stream_fd: *mut i32,
        ) -> sandhost_code,
    >,
}
pub const SANDHOST_EXEC_ONE_AT_A_TIME: _bindgen_ty_4 = 1;
pub const SANDHOST_EXEC_KILLS_BACKGROUND: _bindgen_ty_4 = 2;
pub type _bindgen_ty_4 = ::std::os::raw::c_uint;
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct sandhost_exec_terms {
    pub size: u32,
    pub quirks: u32,
    pub max_command_bytes: u64,
    pub max_output_bytes: u64,
    pub max_command_ms: u64,
    pub folder: ::std::option::Option<
        unsafe extern "C" fn(self_: *mut sandhost_exec_terms, path: sandhost_text),
    >,
    pub guest_flag: ::std::option::Option<
        unsafe extern "C" fn(self_: *mut sandhost_exec_terms, word: sandhost_text),
    >,
}
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct sandhost_exec_output {
    pub size: u32,
    pub write: ::std::option::Option<
        unsafe extern "C" fn(self_: *mut sandhost_exec_output, text: sandhost_text),
    >,
}
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct sandhost_exec_extension {
    pub size: u32,
    pub exec: ::std::option::Option<
        unsafe extern "C" fn(
            backend: *mut sandhost_backend,
            sandbox: *mut sandhost_sandbox,
            command: sandhost_text,
            call: *mut sandhost_call,
            output: *mut sandhost_exec_output,
        ) -> sandhost_code,
    >,
    pub upload: ::std::option::Option<
        unsafe extern "C" fn(
            backend: *mut sandhost_backend,
            sandbox: *mut sandhost_sandbox,
            path: sandhost_text,
            content: sandhost_text,
            call: *mut sandhost_call,
        ) -> sandhost_code,
    >,
    pub terms: ::std::option::Option<
        unsafe extern "C" fn(
            backend: *mut sandhost_backend,
            sandbox: *mut sandhost_sandbox,
            call: *mut sandhost_call,
            terms: *mut sandhost_exec_terms,
        ) -> sandhost_code,
    >,
}
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct sandhost_sweep {
    pub size: u32,
    pub dry_run: u32,
    pub removed: ::std::option::Option<
        unsafe extern "C" fn(self_: *mut sandhost_sweep, what: sandhost_text),
    >,
}
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct sandhost_gc_extension {
    pub size: u32,
    pub collect: ::std::option::Option<
        unsafe extern "C" fn(
            backend: *mut sandhost_backend,
            sweep: *mut sandhost_sweep,
            call: *mut sandhost_call,
        ) -> sandhost_code,
    >,
}
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct sandhost_loaded_files {
    pub size: u32,
    pub path_count: u32,
    pub paths: *const sandhost_text,
    pub revision: u64,
    pub since_ns: u64,
}
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct sandhost_changes_extension {
    pub size: u32,
    pub revision:
        ::std::option::Option<unsafe extern "C" fn(backend: *mut sandhost_backend) -> u64>,
    pub quick_revision:
        ::std::option::Option<unsafe extern "C" fn(backend: *mut sandhost_backend) -> u64>,
    pub watch: ::std::option::Option<
        unsafe extern "C" fn(backend: *mut sandhost_backend, loaded: *const sandhost_loaded_files),
    >,
}
pub type sigset_t = __sigset_t;
extern "C" {
    pub fn kill(__pid: __pid_t, __sig: ::std::os::raw::c_int) -> ::std::os::raw::c_int;
}
extern "C" {
    pub fn geteuid() -> __uid_t;
}
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct sched_param {
    pub sched_priority: ::std::os::raw::c_int,
}
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct posix_spawnattr_t {
    pub __flags: ::std::os::raw::c_short,
    pub __pgrp: pid_t,
    pub __sd: sigset_t,
    pub __ss: sigset_t,
    pub __sp: sched_param,
    pub __policy: ::std::os::raw::c_int,
    pub __pad: [::std::os::raw::c_int; 16usize],
}
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct posix_spawn_file_actions_t {
    pub __allocated: ::std::os::raw::c_int,
    pub __used: ::std::os::raw::c_int,
    pub __actions: *mut __spawn_action,
    pub __pad: [::std::os::raw::c_int; 16usize],
}
extern "C" {
    pub fn posix_spawn(
        __pid: *mut pid_t,
        __path: *const ::std::os::raw::c_char,
        __file_actions: *const posix_spawn_file_actions_t,
        __attrp: *const posix_spawnattr_t,
        __argv: *const *mut ::std::os::raw::c_char,
        __envp: *const *mut ::std::os::raw::c_char,
    ) -> ::std::os::raw::c_int;
}
extern "C" {
    pub fn posix_spawn_file_actions_init(
        __file_actions: *mut posix_spawn_file_actions_t,
    ) -> ::std::os::raw::c_int;
}
extern "C" {
    pub fn posix_spawn_file_actions_destroy(
        __file_actions: *mut posix_spawn_file_actions_t,
    ) -> ::std::os::raw::c_int;
}
extern "C" {
    pub fn posix_spawn_file_actions_addopen(
        __file_actions: *mut posix_spawn_file_actions_t,
        __fd: ::std::os::raw::c_int,
        __path: *const ::std::os::raw::c_char,
        __oflag: ::std::os::raw::c_int,
        __mode: mode_t,
    ) -> ::std::os::raw::c_int;
}
extern "C" {
    pub fn posix_spawn_file_actions_adddup2(
        __file_actions: *mut posix_spawn_file_actions_t,
        __fd: ::std::os::raw::c_int,
        __newfd: ::std::os::raw::c_int,
    ) -> ::std::os::raw::c_int;
}
extern "C" {
    pub fn posix_spawn_file_actions_addclosefrom_np(
        arg1: *mut posix_spawn_file_actions_t,
        __from: ::std::os::raw::c_int,
    ) -> ::std::os::raw::c_int;
}
extern "C" {
    pub fn waitpid(
        __pid: __pid_t,
        __stat_loc: *mut ::std::os::raw::c_int,
        __options: ::std::os::raw::c_int,
    ) -> __pid_t;
}
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct __spawn_action {
    pub _address: u8,
}
