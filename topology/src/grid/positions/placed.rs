//! Points in the grids of a batch.

use std::borrow::Cow;

use cuscratch_alloc::{AnyContext, Error, Offsets, Ragged, Result, View};
use cuscratch_kernel::internal::{Alarm, NO_ROW, find_non_finite};

use super::Positions;
use super::sealed::{Kind, Row};
use crate::AnyGrids;
use crate::runner::LiveRows;
use cuscratch_kernel::DType;

/// Rows with as many members as their grids, and their type hidden.
pub(crate) struct Placed<'a> {
    pub(crate) grids: &'a AnyGrids,
    bytes: View<'a, u8>,
    kind: Kind,
    offsets: Cow<'a, Offsets>,
}

impl<'a> Placed<'a> {
    pub(crate) fn new<R: Row>(grids: &'a AnyGrids, rows: Ragged<'a, R>) -> Result<Self> {
        let (rows, offsets) = rows.split()?;
        grids.check_members(&offsets)?;
        R::KIND.check(grids.transforms(), "grids")?;
        Ok(Self { grids, bytes: rows.cast()?, kind: R::KIND, offsets })
    }

    pub(crate) fn len(&self) -> usize {
        self.offsets.total()
    }

    /// Does `work` with the rows and the grids fenced.
    pub(crate) fn fenced<T>(
        &self,
        cx: &AnyContext,
        work: impl FnOnce(&Positions<'_>) -> Result<T>,
    ) -> Result<T> {
        let _fence = self.grids.fence("grids", cx.stream())?;
        let (offsets, transforms) = (&*self.offsets, self.grids.transforms());
        work(&Positions {
            bytes: self.bytes.fence(self.kind.argument(), cx.stream())?,
            kind: self.kind,
            offsets,
            transforms,
            live: LiveRows::of(cx.device(), offsets),
        })
    }

    /// [`Self::fenced`], for work that numbers points and rows in 32 bits, and raises the alarm at
    /// a point that is not finite.
    pub(crate) fn checked<T>(
        &self,
        cx: &AnyContext,
        work: impl FnOnce(&Positions<'_>, &mut Alarm<'_>) -> Result<T>,
    ) -> Result<T> {
        for (argument, len) in [("grids", self.grids.rows()), ("points", self.len())] {
            if len >= NO_ROW as usize {
                return Err(Error::invalid(
                    argument,
                    format!("{len} rows are not fewer than 2^32 - 1"),
                ));
            }
        }
        let mut alarm = Alarm::new(cx)?;
        let result = self.fenced(cx, |cloud| work(cloud, &mut alarm))?;
        alarm.wait(|| self.find_non_finite()).map(|()| result)
    }

    fn find_non_finite(&self) -> Result<()> {
        match self.kind {
            Kind::Point(DType::F64) => find_non_finite::<f64>("points", self.bytes.cast()?, 3),
            _ => find_non_finite::<f32>("points", self.bytes.cast()?, 3),
        }
    }
}
