//! Optional features. Implement a trait, and list it in [`Backend::extensions`](crate::Backend).

use std::ffi::c_void;
use std::marker::PhantomData;

use crate::boundary::without_nul;

mod changes;
mod exec;
mod fork;
mod gc;
mod replay;
mod resume;

pub use changes::{Changes, LoadedFiles};
pub use exec::{Exec, ExecTerms};
pub use fork::{Fork, TemplateSpec};
pub use gc::{Gc, Sweep};
pub use replay::{Replay, Script};
pub use resume::Resume;

/// A feature that the backend `B` offers. Each constructor needs `B` to have the trait of its name.
#[derive(Debug)]
pub struct Extension<B> {
    name: &'static [u8],
    table: *const c_void,
    // The table's functions fit exactly this type, so the marker is invariant.
    backend: PhantomData<fn(B) -> B>,
}

impl<B> Extension<B> {
    fn new<Table>(name: &'static [u8], table: &'static Table) -> Self {
        Self {
            name: without_nul(name),
            table: (table as *const Table).cast(),
            backend: PhantomData,
        }
    }

    pub(crate) fn table_for(&self, name: &[u8]) -> Option<*const c_void> {
        (name == self.name).then_some(self.table)
    }
}
