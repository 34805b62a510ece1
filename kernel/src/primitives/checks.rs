//! Checks of arguments, and of values that are on the device.

use std::borrow::Cow;

use bytemuck::Pod;
use cuscratch_alloc::internal::Mailbox;
use cuscratch_alloc::{AnyContext, Error, Result, View};

use crate::{PtrMut, Source};

/// Fails unless `len` is the product of `factors`.
pub fn check_len(argument: &'static str, len: usize, factors: &[usize]) -> Result<()> {
    if factors.iter().try_fold(1usize, |product, &factor| product.checked_mul(factor)) == Some(len)
    {
        return Ok(());
    }
    Err(Error::invalid(argument, format!("its {len} elements do not make the shape {factors:?}")))
}

/// A flag that kernels raise on a bad value. The host then looks for the value itself.
pub struct Alarm<'a> {
    mailbox: Option<Mailbox<'a>>,
    enabled: bool,
}

impl<'a> Alarm<'a> {
    /// Adds the kernels' side: `raise(alarm)`.
    pub fn source(base: Source) -> Source {
        base.code("alarm.cuh", include_str!("alarm.cuh"))
    }

    /// It is off if the context checks no values.
    pub fn new(cx: &'a AnyContext) -> Result<Self> {
        let queue = cx.stream().queue().filter(|_| cx.checks_values());
        let check = "an operator's check of values, which `with_value_checks(false)` turns off,";
        queue.map_or(Ok(()), |queue| queue.refuse_capture(check))?;
        let mailbox = queue.map(|queue| Mailbox::new(queue, size_of::<u32>())).transpose()?;
        Ok(Self { mailbox, enabled: cx.checks_values() })
    }

    /// One that nothing raises, for values that need no check.
    pub fn off() -> Self {
        Self { mailbox: None, enabled: false }
    }

    /// Null if values are not checked.
    pub fn flag(&mut self) -> PtrMut<u32> {
        self.mailbox.as_mut().map_or(PtrMut::NULL, |mailbox| PtrMut::at(mailbox.device_ptr()))
    }

    /// Says that no later kernel raises the flag, so that those keep the GPU busy past the wait.
    pub fn seal(&mut self) -> Result<()> {
        self.mailbox.as_mut().map_or(Ok(()), Mailbox::seal)
    }

    /// Waits for the host if values are checked. Without a GPU, they count as suspect.
    pub fn is_raised(mut self) -> Result<bool> {
        match &mut self.mailbox {
            Some(mailbox) => Ok(mailbox.wait::<u32>()?[0] != 0),
            None => Ok(self.enabled),
        }
    }

    /// As [`Self::is_raised`], and then has `find` name the bad value, if any.
    pub fn wait(self, find: impl FnOnce() -> Result<()>) -> Result<()> {
        if self.is_raised()? { find() } else { Ok(()) }
    }
}

/// The values in place if they are on the host, and else a copy.
pub fn on_host<T: Pod>(values: View<'_, T>) -> Result<Cow<'_, [T]>> {
    values
        .as_host_slice()
        .map_or_else(|| values.to_vec().map(Cow::Owned), |values| Ok(values.into()))
}

/// Fails on the first row of `width` values that is not finite. On a GPU it copies them all, so it
/// is for errors.
pub fn find_non_finite<T: Pod + Into<f64>>(
    argument: &'static str,
    values: View<'_, T>,
    width: usize,
) -> Result<()> {
    let found = on_host(values)?.iter().position(|&value| !value.into().is_finite());
    found.map_or(Ok(()), |at| Err(Error::non_finite(argument, at / width)))
}
