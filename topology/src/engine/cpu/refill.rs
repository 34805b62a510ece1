//! Refills on the host. `lay_out.cu` is the twin of [`refill`].

use cuscratch_alloc::{AnyContext, Error, Result};

use super::{Cpu, write};
use crate::engine::refill::{Target, Troubles};
use crate::engine::{Backend, Counted, Input, Rule, Step, Union};
use crate::grid::any::Renewed;
use crate::tree::Counts;
use crate::{AnyGrids, IndexBox};

pub(crate) fn refill_by_rule(
    cx: &AnyContext,
    rule: &dyn Rule,
    sources: &[&AnyGrids],
    target: Target<'_>,
) -> Result<()> {
    if sources.iter().flat_map(|source| &source.fixed).any(|fixed| fixed.is_void.host() != [0]) {
        return empty(cx, target);
    }
    let members = 0..target.room.len();
    let inputs = sources.iter().map(|source| Input::Trees(source, members.clone())).collect();
    refill(cx, Cpu::count(cx, Step { rule, inputs, members }), target)
}

/// Writes what was counted if it fits. If not, or if counting found a trouble, it notes that.
pub(crate) fn refill(
    cx: &AnyContext,
    counted: Result<Counted<'_, Cpu>>,
    target: Target<'_>,
) -> Result<()> {
    let (kind, needed) = match counted {
        Ok(counted) => {
            let total = counted.censuses.iter().fold(Counts::default(), |sum, of| sum + of.counts);
            if total.fit(target.capacity()) {
                return store(&counted, target, false);
            }
            (Troubles::TOO_SMALL, total)
        }
        Err(Error::TooLarge { .. }) => (Troubles::UNCOUNTED, Counts::default()),
        Err(Error::OutOfRange { .. }) => (Troubles::ESCAPED, Counts::default()),
        Err(error) => return Err(error),
    };
    target.troubles.update(|troubles| {
        troubles.needed = troubles.needed.max(needed);
        troubles.kinds |= kind;
    });
    empty(cx, target)
}

/// Makes the target void.
pub(crate) fn empty(cx: &AnyContext, target: Target<'_>) -> Result<()> {
    let nothing = vec![IndexBox::EMPTY; target.room.len()];
    let step =
        Step { rule: &Union, inputs: vec![Input::Boxes(&nothing)], members: 0..nothing.len() };
    store(&Cpu::count(cx, step)?, target, true)
}

fn store(counted: &Counted<'_, Cpu>, target: Target<'_>, is_void: bool) -> Result<()> {
    let Renewed { layout, buffer, is_void: flag, is_watched } =
        target.room.grids.renew(counted.censuses.clone())?;
    flag.host_mut()[0] = is_void.into();
    if is_watched {
        target.troubles.set_spoilt(is_void);
    }
    write::write(counted, layout, buffer)
}
