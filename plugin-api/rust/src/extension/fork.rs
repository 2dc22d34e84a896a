//! The extension `fork/1`.

use super::Extension;
use crate::backend::{backend_of, infallibly};
use crate::boundary::{answer, from_handle, into_handle, read_sized, size, strings};
use crate::{sys, Backend, Call, Result, Spec, Started};

/// Makes sandboxes by forking a template interpreter, or by copying a snapshot.
pub trait Fork: Backend {
    /// What the backend keeps for each template. Dropping it must end the template, and leave its
    /// forks running.
    type Template: Send + Sync + 'static;

    /// Whether a template outlasts the process. The host then forks even for a single request.
    const TEMPLATES_PERSIST: bool = false;

    /// Starts a template, and returns once it can fork. If the template exits first, put its
    /// standard error in the error.
    fn create_template(&self, spec: &TemplateSpec, call: &Call) -> Result<Self::Template>;

    /// Does as [`Backend::create`] does. After [`crate::Code::Unavailable`], the host replaces the
    /// template.
    fn fork(
        &self,
        template: &Self::Template,
        spec: &Spec,
        call: &Call,
    ) -> Result<Started<Self::Sandbox>>;
}

/// Says how to start a template's guest.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct TemplateSpec {
    /// The guest's last arguments, for [`crate::GuestCommand::template_arguments`].
    pub arguments: Vec<String>,
    /// `NAME=VALUE` entries, which override the guest's usual environment.
    pub environment: Vec<String>,
    /// The backend's CPU limit, by which preloaded modules size themselves. Do not enforce it.
    pub millicpus: u32,
    /// The same for memory.
    pub memory_bytes: u64,
}

impl<B: Fork> Extension<B> {
    const FORK: &'static sys::sandhost_fork_extension = &sys::sandhost_fork_extension {
        size: size::<sys::sandhost_fork_extension>(),
        create_template: Some(create_template::<B>),
        fork: Some(fork::<B>),
        destroy_template: Some(destroy_template::<B>),
        templates_persist: B::TEMPLATES_PERSIST as u32,
    };

    /// Offers [`Fork`].
    pub fn fork() -> Self {
        Self::new(sys::SANDHOST_EXTENSION_FORK, Self::FORK)
    }
}

unsafe extern "C" fn create_template<B: Fork>(
    handle: *mut sys::sandhost_backend,
    spec: *const sys::sandhost_template_spec,
    call: *mut sys::sandhost_call,
    made: *mut *mut sys::sandhost_template,
) -> sys::sandhost_code {
    answer(call, |call| {
        let fields = read_sized(spec);
        let spec = TemplateSpec {
            arguments: strings(fields.arguments, fields.argument_count),
            environment: strings(fields.environment, fields.environment_count),
            millicpus: fields.millicpus,
            memory_bytes: fields.memory_bytes,
        };
        *made = into_handle(backend_of::<B>(handle).create_template(&spec, call)?);
        Ok(())
    })
}

unsafe extern "C" fn fork<B: Fork>(
    handle: *mut sys::sandhost_backend,
    template: *mut sys::sandhost_template,
    spec: *const sys::sandhost_sandbox_spec,
    call: *mut sys::sandhost_call,
    started: *mut sys::sandhost_started,
) -> sys::sandhost_code {
    answer(call, |call| {
        let made = backend_of::<B>(handle).fork(&*template.cast(), &Spec::new(spec), call)?;
        made.hand_over(started);
        Ok(())
    })
}

unsafe extern "C" fn destroy_template<B: Fork>(
    handle: *mut sys::sandhost_backend,
    template: *mut sys::sandhost_template,
) {
    infallibly(handle, |_: &B| {
        drop(from_handle::<B::Template, _>(template));
    })
}
