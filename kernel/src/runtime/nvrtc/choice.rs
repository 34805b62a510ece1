//! Which of the compilers that were found suits a driver and a card.

use cuscratch_alloc::{Error, Result};

use crate::runtime::target::Target;

type Version = (u32, u32);

const OLDEST_VERSION: Version = (12, 0);
/// The variable that makes a card run the kernels of an older one, so that tests reach those.
pub(super) const FORCING: &str = "CUSCRATCH_PTX_FOR";

/// What one NVRTC says of itself.
#[derive(Clone, Debug)]
pub(super) struct Abilities {
    pub(super) version: Version,
    /// The compute capabilities that it compiles for.
    pub(super) capabilities: Vec<Version>,
}

impl Abilities {
    /// What it can make for `card`, or why it is of no use.
    fn target(&self, driver: Option<Version>, card: Version) -> Result<Target, String> {
        let Self { version, ref capabilities } = *self;
        let refuse = |reason: &str| Err(format!("NVRTC {}.{} {reason}", version.0, version.1));
        if version < OLDEST_VERSION {
            return refuse("is older than 12");
        }
        // A driver runs the machine code of any compiler of its major release, but reads only the
        // PTX of those that are no newer than itself.
        if driver.is_some_and(|driver| driver.0 < version.0) {
            return refuse("needs a newer driver");
        }
        match capabilities.iter().copied().filter(|&known| known <= card).max() {
            Some(known) if known == card => Ok(Target::Cubin(card)),
            Some(known) if driver.is_some_and(|driver| driver >= version) => Ok(Target::Ptx(known)),
            _ => refuse(&format!("cannot compile for sm_{}{}", card.0, card.1)),
        }
    }
}

/// The first of `found` that makes machine code for the card, or else the newest that makes PTX for
/// it. It looks no further than it must, since loading a compiler takes time.
pub(super) fn choose<C: AsRef<Abilities>>(
    found: impl IntoIterator<Item = C>,
    driver: Option<Version>,
    card: Version,
) -> Result<(C, Target)> {
    let (mut by_ptx, mut refusals) = (Vec::new(), Vec::new());
    for compiler in found {
        match compiler.as_ref().target(driver, card) {
            Ok(target @ Target::Cubin(_)) => return Ok((compiler, target)),
            Ok(target) => by_ptx.push((compiler, target)),
            Err(refusal) if refusals.contains(&refusal) => {}
            Err(refusal) => refusals.push(refusal),
        }
    }
    by_ptx.into_iter().max_by_key(|(compiler, _)| compiler.as_ref().version).ok_or_else(|| {
        let what = match refusals.is_empty() {
            true => "NVRTC, which compiles the kernels, is missing".to_owned(),
            false => refusals.join(", and "),
        };
        Error::unavailable(what, remedy(driver))
    })
}

/// The capability that a value of [`FORCING`] names.
pub(super) fn forced(text: &str, card: Version) -> Result<Version> {
    let named = text
        .strip_prefix("sm_")
        .and_then(|number| number.parse::<u32>().ok())
        .map(|sm| (sm / 10, sm % 10));
    named.filter(|older| ((7, 5)..=card).contains(older)).ok_or_else(|| {
        Error::invalid(
            FORCING,
            format!("{text:?} is not from sm_75 to the card's sm_{}{}", card.0, card.1),
        )
    })
}

fn remedy(driver: Option<Version>) -> &'static str {
    match driver {
        Some((13.., _)) => {
            "install a CUDA 13 toolkit, or run `pip install 'nvidia-cuda-nvrtc<14'` and put its \
             nvidia/cu13/lib folder on the library path"
        }
        // NVRTC 12 serves every driver.
        _ => {
            "install a CUDA 12 toolkit, or run `pip install -U nvidia-cuda-nvrtc-cu12` and put its \
             nvidia/cuda_nvrtc/lib folder on the library path"
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    impl AsRef<Self> for Abilities {
        fn as_ref(&self) -> &Self {
            self
        }
    }

    fn choice(versions: &[Version], driver: Version, card: Version) -> Result<(Version, Target)> {
        let found = versions.iter().map(|&version| {
            let blackwell = [(10, 0), (12, 0)].into_iter().filter(|_| version >= (12, 8));
            let capabilities = [(7, 5), (8, 0), (8, 9), (9, 0)].into_iter().chain(blackwell);
            Abilities { version, capabilities: capabilities.collect() }
        });
        choose(found, Some(driver), card).map(|(chosen, target)| (chosen.version, target))
    }

    #[test]
    fn a_compiler_that_does_not_suit_hides_none_that_does() {
        let chosen = choice(&[(11, 8), (13, 0), (12, 4), (12, 9)], (12, 2), (9, 0));
        assert_eq!(chosen.unwrap(), ((12, 4), Target::Cubin((9, 0))));
        let chosen = choice(&[(12, 1), (12, 8)], (13, 0), (12, 0));
        assert_eq!(chosen.unwrap(), ((12, 8), Target::Cubin((12, 0))));
    }

    #[test]
    fn a_card_newer_than_every_compiler_gets_ptx() {
        let chosen = choice(&[(12, 1), (12, 4), (12, 0)], (12, 8), (12, 0));
        assert_eq!(chosen.unwrap(), ((12, 4), Target::Ptx((9, 0))));
        let unreadable = choice(&[(12, 9)], (12, 8), (12, 1)).unwrap_err().to_string();
        assert!(unreadable.contains("NVRTC 12.9 cannot compile for sm_121"), "{unreadable}");
    }

    #[test]
    fn only_an_older_card_can_be_forced() {
        let found =
            ["sm_75", "sm_86", "sm_70", "sm_120", "86"].map(|text| forced(text, (9, 0)).ok());
        assert_eq!(found, [Some((7, 5)), Some((8, 6)), None, None, None]);
    }

    #[test]
    fn the_advice_names_a_compiler_that_the_driver_can_serve() {
        let advice = |found, driver| choice(found, driver, (8, 0)).unwrap_err().to_string();
        let too_new = advice(&[(13, 0), (13, 0), (11, 2)], (12, 6));
        assert!(too_new.starts_with("NVRTC 13.0 needs a newer driver, and NVRTC 11.2 is older"));
        assert!(too_new.contains("nvrtc-cu12") && !too_new.contains("cu13"));
        let missing = advice(&[], (13, 0));
        assert!(missing.contains("is missing") && missing.contains("cu13"));
    }
}
