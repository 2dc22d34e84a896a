//! Writes a sandhost plugin in safe Rust.
//!
//! Implement [`Backend`], and name the type in [`export_plugin!`]. The traits in [`extension`] add
//! optional features. `<sandhost/plugin.h>` is the contract: it says what each call must do.
//!
//! A panic fails only the call that it happens in, so the backend may be used again after one.
#![warn(missing_docs)]

// A panic that cannot unwind would end the program that embeds the host.
#[cfg(panic = "abort")]
compile_error!("a sandhost plugin needs `panic = \"unwind\"` in its Cargo profile");

mod backend;
mod boundary;
mod call;
mod config;
mod error;
pub mod extension;
mod guest;
mod log;
mod process;
mod report;
#[doc(hidden)]
#[allow(non_camel_case_types, non_upper_case_globals)]
pub mod sys;

#[doc(hidden)]
pub use backend::table;
pub use backend::{Backend, SandboxState, Spec, Started};
pub use call::Call;
pub use config::Config;
pub use error::{Code, Error, Result};
pub use guest::{GuestCommand, Scratch, Storage, GUEST_MAX_BYTES};
pub use log::{Level, Log};
pub use process::{is_root, Process};
pub use report::{Ability, Limit, Report};

/// Makes a [`Backend`] this library's plugin. Use it once, in a crate of the type `cdylib`.
#[macro_export]
macro_rules! export_plugin {
    ($backend:ty) => {
        #[doc(hidden)]
        #[no_mangle]
        pub extern "C" fn sandhost_plugin_entry() -> *const $crate::sys::sandhost_plugin {
            $crate::table::<$backend>()
        }
    };
}
