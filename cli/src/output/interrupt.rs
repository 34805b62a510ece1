//! Removing unfinished outputs when the program is told to stop.

use std::path::PathBuf;
use std::sync::Once;
use std::{fs, mem, ptr, thread};

use parking_lot::{Mutex, MutexGuard};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;
use signal_hook::low_level::emulate_default_handler;

/// A writer may add a file to a draft while that is being removed.
const ATTEMPTS: usize = 4;

/// What an interrupt removes.
pub(super) struct Litter {
    pub(super) drafts: Vec<PathBuf>,
    /// In this order, if they are empty.
    pub(super) folders: Vec<PathBuf>,
}

static LITTER: Mutex<Litter> = Mutex::new(Litter { drafts: Vec::new(), folders: Vec::new() });

/// As `nohup` and a shell's `&` arrange.
fn is_ignored(signal: i32) -> bool {
    // SAFETY: zeros are a valid action, and without a new one the call only reads.
    unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        libc::sigaction(signal, ptr::null(), &mut action) == 0
            && action.sa_sigaction == libc::SIG_IGN
    }
}

fn watch() {
    let wanted = [SIGHUP, SIGINT, SIGTERM].into_iter().filter(|&signal| !is_ignored(signal));
    let Ok(mut signals) = Signals::new(wanted) else { return };
    thread::spawn(move || {
        let Some(signal) = signals.forever().next() else { return };
        let litter = LITTER.lock();
        for draft in &litter.drafts {
            (0..ATTEMPTS).find(|_| fs::remove_dir_all(draft).is_ok());
        }
        litter.folders.iter().for_each(|folder| _ = fs::remove_dir(folder));
        let _ = emulate_default_handler(signal);
    });
}

/// An interrupt waits while this is held.
pub(super) fn hold_off() -> MutexGuard<'static, Litter> {
    static WATCHING: Once = Once::new();
    WATCHING.call_once(watch);
    LITTER.lock()
}
