//! Running out of the host's memory ends in one line, as any other failure does, and not in an abort.

use std::alloc::{GlobalAlloc, Layout, System};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::{process, thread};

/// The file that is being read or written.
static FILE: Mutex<Option<PathBuf>> = Mutex::new(None);
/// Folders that must not outlive a failure, from the outermost, and how to remove each.
static FOLDERS: Mutex<Vec<(PathBuf, Removal)>> = Mutex::new(Vec::new());

type Removal = fn(&Path) -> io::Result<()>;

pub(crate) fn working_on(file: &Path) {
    let file = Some(file.to_owned());
    if let Ok(mut current) = FILE.lock() {
        *current = file;
    }
}

pub(crate) fn remove_on_failure(folder: &Path, remove: Removal) {
    let folder = folder.to_owned();
    if let Ok(mut folders) = FOLDERS.lock() {
        folders.push((folder, remove));
    }
}

struct Checked;

#[global_allocator]
static ALLOCATOR: Checked = Checked;

/// Buffers are known by their alignment. They report a failure themselves, and may try again with
/// less.
fn checked(memory: *mut u8, bytes: usize, layout: Layout) -> *mut u8 {
    if memory.is_null() && layout.align() < cuscratch::ALIGNMENT {
        fail(bytes);
    }
    memory
}

#[cold]
fn fail(bytes: usize) -> ! {
    static IS_FAILING: AtomicBool = AtomicBool::new(false);
    if IS_FAILING.swap(true, Ordering::Relaxed) {
        // Another thread is about to exit, or cleaning up has itself run out of memory.
        thread::sleep(std::time::Duration::from_secs(1));
        process::exit(1);
    }
    let (file, mut stderr) = (FILE.try_lock(), io::stderr());
    let _ = match file.as_deref() {
        Ok(Some(file)) => write!(stderr, "cuscratch: {}: ", file.display()),
        _ => write!(stderr, "cuscratch: "),
    };
    let _ = writeln!(stderr, "out of memory: could not allocate {bytes} bytes");
    for (folder, remove) in FOLDERS.try_lock().iter().flat_map(|folders| folders.iter().rev()) {
        let _ = remove(folder);
    }
    process::exit(1)
}

// SAFETY: every call goes to the system's allocator as it is, and none unwinds.
unsafe impl GlobalAlloc for Checked {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's contract is the same.
        checked(unsafe { System.alloc(layout) }, layout.size(), layout)
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's contract is the same.
        checked(unsafe { System.alloc_zeroed(layout) }, layout.size(), layout)
    }

    unsafe fn realloc(&self, memory: *mut u8, layout: Layout, bytes: usize) -> *mut u8 {
        // SAFETY: the caller's contract is the same.
        checked(unsafe { System.realloc(memory, layout, bytes) }, bytes, layout)
    }

    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        // SAFETY: the caller's contract is the same.
        unsafe { System.dealloc(memory, layout) }
    }
}
