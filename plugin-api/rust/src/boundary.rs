//! Moves texts, structs, objects and failures across the C ABI.
//!
//! Every unsafe function in this crate needs its pointers to be as `<sandhost/plugin.h>` promises.

use std::ffi::OsStr;
use std::mem::{forget, size_of, MaybeUninit};
use std::os::unix::ffi::OsStrExt;
use std::panic::{catch_unwind, AssertUnwindSafe};
use std::path::Path;
use std::slice;

use crate::sys::{self, sandhost_text};
use crate::{Call, Code, Error, Result};

/// Returns a text that points into `bytes`.
pub const fn text(bytes: &[u8]) -> sandhost_text {
    sandhost_text {
        data: bytes.as_ptr().cast(),
        length: bytes.len() as u64,
    }
}

/// Returns a string constant of the headers without its NUL.
pub fn without_nul(constant: &[u8]) -> &[u8] {
    &constant[..constant.len() - 1]
}

pub unsafe fn items<'a, T>(first: *const T, count: usize) -> &'a [T] {
    if first.is_null() {
        &[]
    } else {
        slice::from_raw_parts(first, count)
    }
}

pub unsafe fn bytes<'a>(text: sandhost_text) -> &'a [u8] {
    items(text.data.cast(), text.length as usize)
}

pub unsafe fn string(text: sandhost_text) -> String {
    String::from_utf8_lossy(bytes(text)).into_owned()
}

pub unsafe fn strings(first: *const sandhost_text, count: u32) -> Vec<String> {
    let texts = items(first, count as usize);
    texts.iter().map(|&each| string(each)).collect()
}

pub unsafe fn path<'a>(text: sandhost_text) -> &'a Path {
    Path::new(OsStr::from_bytes(bytes(text)))
}

/// Returns the value for a struct's `size`.
pub const fn size<T>() -> u32 {
    size_of::<T>() as u32
}

/// Copies a struct that leads with its size. The fields that an older host lacks are zero.
pub unsafe fn read_sized<T: Copy>(from: *const T) -> T {
    let length = size_of::<T>().min(*from.cast::<u32>() as usize);
    let mut copy = MaybeUninit::<T>::zeroed();
    std::ptr::copy_nonoverlapping(from.cast::<u8>(), copy.as_mut_ptr().cast(), length);
    copy.assume_init()
}

/// Gives an object to the host, as an opaque pointer.
pub fn into_handle<T, Handle>(object: T) -> *mut Handle {
    Box::into_raw(Box::new(object)).cast()
}

/// Takes back an object that [`into_handle`] gave out.
pub unsafe fn from_handle<T, Handle>(handle: *mut Handle) -> T {
    *Box::from_raw(handle.cast::<T>())
}

/// Runs `body`, and turns a panic into an error.
pub fn catch<T>(body: impl FnOnce() -> T) -> Result<T> {
    catch_unwind(AssertUnwindSafe(body)).map_err(|payload| {
        let message = match (
            payload.downcast_ref::<&str>(),
            payload.downcast_ref::<String>(),
        ) {
            (Some(message), _) => format!("the plugin panicked: {message}"),
            (_, Some(message)) => format!("the plugin panicked: {message}"),
            _ => {
                // Dropping a payload of the plugin's own type could panic again.
                forget(payload);
                "the plugin panicked".to_owned()
            }
        };
        Error::without_code(message)
    })
}

/// Runs the body of a call, and turns an error or a panic into a code and an explanation.
pub unsafe fn answer(
    call: *mut sys::sandhost_call,
    body: impl FnOnce(&Call) -> Result<()>,
) -> sys::sandhost_code {
    answer_or(Code::Unavailable, call, body)
}

/// Does the same, and uses `default` for a failure that has no code.
pub unsafe fn answer_or(
    default: Code,
    call: *mut sys::sandhost_call,
    body: impl FnOnce(&Call) -> Result<()>,
) -> sys::sandhost_code {
    let fields = read_sized(call);
    match catch(|| body(&Call::new(&fields))) {
        Ok(Ok(())) => sys::SANDHOST_OK as sys::sandhost_code,
        Ok(Err(error)) | Err(error) => {
            if let Some(explain) = fields.explain {
                explain(call, text(error.to_string().as_bytes()));
            }
            error.code().unwrap_or(default) as sys::sandhost_code
        }
    }
}
