//! The extension `gc/1`.

use super::Extension;
use crate::backend::backend_of;
use crate::boundary::{answer, read_sized, size, text};
use crate::{sys, Backend, Call, Result};

/// Lets `sandhost gc` remove what dead hosts have left.
pub trait Gc: Backend {
    /// Removes it, and spares all that a live host owns, on this machine or another.
    fn collect(&self, sweep: &Sweep, call: &Call) -> Result<()>;
}

/// Receives the names of what [`Gc::collect`] removes.
#[derive(Debug)]
pub struct Sweep {
    original: *mut sys::sandhost_sweep,
    fields: sys::sandhost_sweep,
}

impl Sweep {
    /// Returns true if things should only be named, and not removed.
    pub fn is_dry_run(&self) -> bool {
        self.fields.dry_run != 0
    }

    /// Names one thing that was removed, such as "container sandhost-1f".
    pub fn removed(&self, what: &str) {
        if let Some(removed) = self.fields.removed {
            // SAFETY: A sweep is only lent, for the length of the host's call.
            unsafe { removed(self.original, text(what.as_bytes())) }
        }
    }
}

impl<B: Gc> Extension<B> {
    const GC: &'static sys::sandhost_gc_extension = &sys::sandhost_gc_extension {
        size: size::<sys::sandhost_gc_extension>(),
        collect: Some(collect::<B>),
    };

    /// Offers [`Gc`].
    pub fn gc() -> Self {
        Self::new(sys::SANDHOST_EXTENSION_GC, Self::GC)
    }
}

unsafe extern "C" fn collect<B: Gc>(
    handle: *mut sys::sandhost_backend,
    original: *mut sys::sandhost_sweep,
    call: *mut sys::sandhost_call,
) -> sys::sandhost_code {
    answer(call, |call| {
        let fields = read_sized(original);
        backend_of::<B>(handle).collect(&Sweep { original, fields }, call)
    })
}
