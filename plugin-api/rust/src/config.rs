//! A backend's entry in the config.

use std::fmt::Display;
use std::path::Path;
use std::str::FromStr;

use crate::boundary::{path, read_sized, string, strings, text};
use crate::{sys, Code, Error, Result};

/// Describes an entry under `backends` in the config. It is only lent to [`crate::Backend::open`].
#[derive(Debug)]
pub struct Config {
    original: *const sys::sandhost_backend_config,
    fields: sys::sandhost_backend_config,
}

// SAFETY: In each method, the host's texts are valid for as long as `self` is borrowed.
impl Config {
    /// The result must not outlive the host's call.
    pub(crate) unsafe fn new(original: *const sys::sandhost_backend_config) -> Self {
        Self {
            original,
            fields: read_sized(original),
        }
    }

    /// Returns the backend's name.
    pub fn name(&self) -> String {
        unsafe { string(self.fields.name) }
    }

    /// Returns an option, if it is set: a string as it is, and any other value as JSON. A name such
    /// as `mounts/0/source` reaches into lists and maps.
    pub fn option(&self, name: &str) -> Option<String> {
        let value = unsafe { self.fields.option?(self.original, text(name.as_bytes())) };
        (!value.data.is_null()).then(|| unsafe { string(value) })
    }

    /// Returns an option as a number, a boolean or another type, or an error that names it.
    pub fn parse_option<T>(&self, name: &str) -> Result<Option<T>>
    where
        T: FromStr,
        T::Err: Display,
    {
        let parsed = self.option(name).map(|value| value.parse()).transpose();
        parsed.map_err(|why| Error::new(Code::Misconfigured, format!("the option `{name}`: {why}")))
    }

    /// Returns the items of an option that is a list, or none if it is not set.
    pub fn list_option(&self, name: &str) -> Vec<String> {
        (0..)
            .map_while(|index| self.option(&format!("{name}/{index}")))
            .collect()
    }

    /// Returns all the options as a JSON object, which the host has checked against the schema.
    pub fn options_json(&self) -> String {
        unsafe { string(self.fields.options_json) }
    }

    /// Returns the commands that the configured languages start, such as `python3`.
    pub fn programs(&self) -> Vec<String> {
        unsafe { strings(self.fields.programs, self.fields.program_count) }
    }

    /// Returns the path of the guest, a static executable for this machine's CPU architecture.
    pub fn guest_path(&self) -> &Path {
        unsafe { path(self.fields.guest_path) }
    }

    /// Returns the folder that the plugin was loaded from.
    pub fn plugin_folder(&self) -> &Path {
        unsafe { path(self.fields.plugin_folder) }
    }

    /// Returns the policy as JSON, if there is one, for [`crate::Ability::NativePolicy`].
    pub fn policy_json(&self) -> Option<String> {
        Some(unsafe { string(self.fields.policy_json) }).filter(|json| !json.is_empty())
    }
}
