//! Finding the first of a thread's operators whose result depends on padding rows.

use std::ffi::{CStr, c_char};
use std::panic::{self, AssertUnwindSafe};
use std::{slice, thread};

use cuscratch_alloc::Result;

use super::Status;

type Take = unsafe extern "C" fn(
    &mut Inspection,
    Fault,
    *const c_char,
    *const i64,
    usize,
    *const i64,
    usize,
);

#[expect(improper_ctypes, reason = "the shim only hands the findings back")]
unsafe extern "C" {
    fn cuscratch_torch_start_inspection(
        capacities: *const i64,
        len: usize,
        numbers: *const i64,
        numbers_len: usize,
    ) -> Status;
    safe fn cuscratch_torch_end_inspection(findings: &mut Inspection, take: Take);
    safe fn cuscratch_torch_deepen_inspection(by: i32);
}

/// The same as in inspection.cpp.
#[derive(Clone, Copy, Default, PartialEq)]
#[repr(i32)]
#[allow(dead_code, reason = "the shim makes them")]
pub(crate) enum Fault {
    #[default]
    None,
    MixesRows,
    IndexesByPadding,
}

/// What torch's operators did during some work.
#[derive(Default)]
pub(crate) struct Inspection {
    pub(crate) fault: Fault,
    /// The operator that has the fault, or else the last.
    pub(crate) culprit: String,
    /// Of all axes of their tensors.
    pub(crate) lengths: Vec<usize>,
    /// The bits of their scalar arguments, as f64.
    pub(crate) numbers: Vec<i64>,
}

impl Inspection {
    /// An axis is padded if one of `capacities` divides its length, and a scalar that is none of `numbers`
    /// counts as derived from one. Inspections cannot nest.
    pub(crate) fn of<R>(
        capacities: &[usize],
        numbers: &[i64],
        work: impl FnOnce() -> R,
    ) -> Result<(Self, thread::Result<R>)> {
        let capacities = Vec::from_iter(capacities.iter().map(|&rows| rows as i64));
        // SAFETY: it copies the slices.
        let started = unsafe {
            cuscratch_torch_start_inspection(
                capacities.as_ptr(),
                capacities.len(),
                numbers.as_ptr(),
                numbers.len(),
            )
        };
        let (result, mut findings) = (
            started.check(0).map(|()| panic::catch_unwind(AssertUnwindSafe(work))),
            Self::default(),
        );
        cuscratch_torch_end_inspection(&mut findings, Self::take);
        Ok((findings, result?))
    }

    /// # Safety
    /// `culprit` must be a string, and each array have its length.
    unsafe extern "C" fn take(
        &mut self,
        fault: Fault,
        culprit: *const c_char,
        lengths: *const i64,
        len: usize,
        numbers: *const i64,
        numbers_len: usize,
    ) {
        // SAFETY: the caller's promise. An empty array may be null.
        let (culprit, [lengths, numbers]) = unsafe {
            let array =
                |(first, len)| if len == 0 { &[] } else { slice::from_raw_parts(first, len) };
            (CStr::from_ptr(culprit), [(lengths, len), (numbers, numbers_len)].map(array))
        };
        let lengths = lengths.iter().map(|&length| length as usize).collect();
        *self = Self {
            fault,
            culprit: culprit.to_string_lossy().into(),
            lengths,
            numbers: numbers.into(),
        };
    }
}

/// Does `work` of our own, which knows the padding rows, unseen by any [`Inspection`].
pub(crate) fn uninspected<R>(work: impl FnOnce() -> R) -> R {
    cuscratch_torch_deepen_inspection(1);
    scopeguard::defer!(cuscratch_torch_deepen_inspection(-1));
    work()
}
