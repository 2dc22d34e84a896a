//! The extension `changes/1`.

use std::path::Path;
use std::time::{Duration, SystemTime};

use super::Extension;
use crate::backend::infallibly;
use crate::boundary::{items, path, read_sized, size};
use crate::{sys, Backend};

/// Reports that what sandboxes are made from has changed, so that the host discards its pool and
/// its templates.
pub trait Changes: Backend {
    /// Returns a number above zero that rises with each change, or zero if it is unknown.
    fn revision(&self) -> u64;

    /// Does the same on the host's event loop, so it must take microseconds and never block. If it
    /// returns zero, the host calls `revision`.
    fn quick_revision(&self) -> u64 {
        0
    }

    /// Until the revision rises, a change to one of these files must raise it.
    fn watch(&self, _loaded: &LoadedFiles) {}
}

/// What a waiting interpreter has read.
#[derive(Debug)]
#[non_exhaustive]
pub struct LoadedFiles<'a> {
    /// Its modules' files and the folders that it imports from, as the sandbox sees them.
    pub paths: Vec<&'a Path>,
    /// The revision that it was started in.
    pub revision: u64,
    /// When it was started. A later change counts.
    pub since: SystemTime,
}

impl<B: Changes> Extension<B> {
    const CHANGES: &'static sys::sandhost_changes_extension = &sys::sandhost_changes_extension {
        size: size::<sys::sandhost_changes_extension>(),
        revision: Some(revision::<B>),
        quick_revision: Some(quick_revision::<B>),
        watch: Some(watch::<B>),
    };

    /// Offers [`Changes`].
    pub fn changes() -> Self {
        Self::new(sys::SANDHOST_EXTENSION_CHANGES, Self::CHANGES)
    }
}

unsafe extern "C" fn revision<B: Changes>(handle: *mut sys::sandhost_backend) -> u64 {
    infallibly(handle, B::revision)
}

unsafe extern "C" fn quick_revision<B: Changes>(handle: *mut sys::sandhost_backend) -> u64 {
    infallibly(handle, B::quick_revision)
}

unsafe extern "C" fn watch<B: Changes>(
    handle: *mut sys::sandhost_backend,
    loaded: *const sys::sandhost_loaded_files,
) {
    infallibly(handle, |backend: &B| {
        let fields = read_sized(loaded);
        let paths = items(fields.paths, fields.path_count as usize);
        backend.watch(&LoadedFiles {
            paths: paths.iter().map(|&each| path(each)).collect(),
            revision: fields.revision,
            since: SystemTime::UNIX_EPOCH + Duration::from_nanos(fields.since_ns),
        });
    })
}
