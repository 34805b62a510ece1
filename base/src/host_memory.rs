//! How much of the host's memory this process may use.

use std::fs;
use std::path::Path;

use once_cell::sync::Lazy;

/// The least of the machine's memory, its control group's limit, and the process's limits on its
/// address space and data, as they were at the first call. `u64::MAX` if none is known.
pub fn host_memory() -> u64 {
    static BYTES: Lazy<u64> = Lazy::new(|| {
        let groups = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
        let of_group = group_limit(&groups, Path::new("/sys/fs/cgroup"));
        system_limits().into_iter().chain([of_group]).flatten().min().unwrap_or(u64::MAX)
    });
    *BYTES
}

#[cfg(unix)]
fn system_limits() -> [Option<u64>; 3] {
    // SAFETY: `sysconf` has no preconditions.
    let ask = |name| u64::try_from(unsafe { libc::sysconf(name) }).ok();
    let physical = || ask(libc::_SC_PHYS_PAGES)?.checked_mul(ask(libc::_SC_PAGESIZE)?);
    let [address_space, data] = [libc::RLIMIT_AS, libc::RLIMIT_DATA].map(|resource| {
        let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
        // SAFETY: `limit` is a valid place to write.
        (unsafe { libc::getrlimit(resource, &mut limit) } == 0).then_some(limit.rlim_cur)
    });
    [physical(), address_space, data]
}

#[cfg(not(unix))]
fn system_limits() -> [Option<u64>; 0] {
    []
}

/// The tightest limit of the groups in `groups`, which is `/proc/self/cgroup`, and of those above
/// them. In a container only the innermost levels exist, under the mount's own root.
fn group_limit(groups: &str, mount: &Path) -> Option<u64> {
    let files = groups.lines().filter_map(|line| {
        let (controllers, group) = line.split_once(':')?.1.split_once(":/")?;
        let (folder, file) = match controllers {
            "" => ("", "memory.max"),
            _ if controllers.split(',').any(|name| name == "memory") => {
                ("memory", "memory.limit_in_bytes")
            }
            _ => return None,
        };
        Some(Path::new(group).ancestors().map(move |up| mount.join(folder).join(up).join(file)))
    });
    files.flatten().filter_map(|file| fs::read_to_string(file).ok()?.trim().parse().ok()).min()
}

#[test]
fn the_tightest_group_above_the_process_sets_the_limit() {
    let mount = tempfile::tempdir().unwrap();
    for (file, limit) in [
        ("jobs/memory.max", "5000\n"),
        ("jobs/mine/memory.max", "max\n"),
        ("jobs/other/memory.max", "10\n"),
        ("memory/memory.limit_in_bytes", "7000\n"),
    ] {
        let file = mount.path().join(file);
        fs::create_dir_all(file.parent().unwrap()).unwrap();
        fs::write(file, limit).unwrap();
    }
    let limit = |groups| group_limit(groups, mount.path());
    assert_eq!(limit("0::/jobs/mine\n"), Some(5000));
    assert_eq!(limit("5:cpu:/jobs/other\n4:blkio,memory:/docker/1f\n"), Some(7000));
    assert_eq!(limit("0::/\n"), None);
}
