//! Refills on the host. `lay_out.cu` is the twin of [`refill`].

use cuscratch_alloc::{AnyContext, Error, Result};

use super::{Cpu, write};
use crate::IndexBox;
use crate::engine::refill::{Origin, Target, Troubles};
use crate::engine::{Backend, Counted, Input, Rule, Step, Union};
use crate::tree::Counts;

pub(crate) fn refill_by_rule(
    cx: &AnyContext,
    rule: &dyn Rule,
    origin: Origin<'_>,
    target: Target<'_>,
) -> Result<()> {
    if origin.status.unwrap_or(target.status).is_void.host()[0] != 0 {
        return empty(cx, target);
    }
    let members = 0..origin.grids.len();
    let inputs = vec![Input::Trees(origin.grids, members.clone())];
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
    target.status.troubles.update(|troubles| {
        troubles.needed = troubles.needed.max(needed);
        troubles.kinds |= kind;
    });
    empty(cx, target)
}

/// Makes the target void.
pub(crate) fn empty(cx: &AnyContext, target: Target<'_>) -> Result<()> {
    let nothing = vec![IndexBox::EMPTY; target.room.grids.len()];
    let step =
        Step { rule: &Union, inputs: vec![Input::Boxes(&nothing)], members: 0..nothing.len() };
    store(&Cpu::count(cx, step)?, target, true)
}

fn store(counted: &Counted<'_, Cpu>, target: Target<'_>, is_void: bool) -> Result<()> {
    let grids = &mut target.room.grids;
    grids.renew(counted.censuses.clone())?;
    target.status.is_void.host_mut()[0] = is_void.into();
    write::write(counted, &grids.layout, &mut grids.buffer)
}
