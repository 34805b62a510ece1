//! No command loses a file.

use std::os::unix::fs::{PermissionsExt, symlink};
use std::os::unix::process::{CommandExt, ExitStatusExt};

use crate::*;

fn prepared() -> Folder {
    let folder = Folder::new();
    let points = Vec::from_iter((0..3000).map(|i| (i * i % 1009) as f32));
    folder.write_npy("points.npy", Order::C, &[1000, 3], &points);
    folder.write("l.obj", CONCAVE);
    folder
        .json("voxelize l.obj -o band.nvdb --distances floats.nvdb --voxel-size 0.5 --device cpu");
    folder
}

#[test]
fn an_output_replaces_no_other_and_no_input_of_another_kind() {
    let folder = prepared();
    symlink("points.npy", folder.path("link.npy")).unwrap();
    symlink(".", folder.path("here")).unwrap();
    for line in [
        "voxelize points.npy -o points.npy",
        "voxelize points.npy -o link.npy",
        "voxelize link.npy -o here/./points.npy",
        "voxelize l.obj -o new.nvdb --distances l.obj",
        "info band.nvdb --ijk band.nvdb",
        "topology floats.nvdb -o floats.nvdb --pass dilate:6",
        "merge band.nvdb floats.nvdb -o floats.nvdb",
        "fps points.npy -n 2 -o .",
        "interpolate points.npy --features points.npy --queries points.npy -o points.npy",
    ] {
        folder.assert_fails(line, "it is an input");
    }
    folder.assert_fails("info floats.nvdb --ijk a.npy --values here/a.npy", "for both outputs");
}

#[test]
fn the_outputs_place_is_checked_before_the_inputs_are_read() {
    let folder = prepared();
    folder.assert_fails("voxelize none.obj -o no/out.nvdb", "no/out.nvdb: No such file");
    folder.assert_fails("merge none.nvdb -o .", "it is a folder");
    folder.assert_fails("knn none.npy -k 1 -o l.obj", "it is a file");
    folder.assert_fails("knn none.npy -k 1 -o new/inner", "none.npy: No such file");
}

/// A limit on the size of files lets the first outputs through, and stops a later one.
#[test]
fn a_failed_write_leaves_all_the_old_outputs() {
    let folder = prepared();
    folder.json("fps points.npy -n 3 -o out --device cpu");
    folder.json("voxelize l.obj -o sized.nvdb --origin -9,-9,-9 --device cpu");
    let for_band = fs::metadata(folder.path("sized.nvdb")).unwrap().len().div_ceil(512);
    for (blocks, line, message) in [
        (2, "fps points.npy -n 5 -o out", "out/nearest_anchor.npy: File too large"),
        (2, "fps points.npy -n 5 -o new/out", "nearest_anchor.npy: File too large"),
        (
            for_band,
            "voxelize l.obj -o band.nvdb --distances floats.nvdb --origin -9,-9,-9",
            "floats.nvdb: File too large",
        ),
    ] {
        let setup = format!("trap '' XFSZ && ulimit -f {blocks}");
        let limited = folder.command_after(&setup, &format!("{line} --device cpu"));
        folder.assert_command_fails(limited, message);
    }
}

#[test]
fn an_output_keeps_its_link_and_permissions_and_may_be_a_device() {
    let folder = prepared();
    symlink("band.nvdb", folder.path("link.nvdb")).unwrap();
    fs::set_permissions(folder.path("band.nvdb"), PermissionsExt::from_mode(0o600)).unwrap();
    let files = folder.contents().len();
    let report = folder.json("topology band.nvdb -o link.nvdb --pass dilate:6 --device cpu");
    assert_eq!(folder.json("info band.nvdb --ijk /dev/null")["voxels"], report["voxels"]);
    assert_eq!(fs::metadata(folder.path("band.nvdb")).unwrap().permissions().mode() & 0o777, 0o600);
    assert!(folder.path("link.nvdb").is_symlink() && folder.contents().len() == files);
}

#[rstest]
fn an_interrupt_leaves_no_draft(#[values(libc::SIGINT, libc::SIGTERM)] signal: i32) {
    let folder = prepared();
    // The command writes its first output, and then waits for this pipe's reader.
    assert!(Command::new("mkfifo").arg(folder.path("pipe.npy")).status().unwrap().success());
    let mut command = folder.command("info floats.nvdb --values new.npy --ijk pipe.npy");
    // SAFETY: `signal` may be called after a fork. The tests may have been started with it ignored.
    unsafe { command.pre_exec(move || Ok(_ = libc::signal(signal, libc::SIG_DFL))) };
    let entries = || Vec::from_iter(fs::read_dir(&folder.0).unwrap().map(|it| it.unwrap().path()));
    let (before, mut child) = (entries().len(), command.spawn().unwrap());
    while !entries().iter().any(|entry| entry.join("new.npy").exists()) {
        assert!(child.try_wait().unwrap().is_none());
        std::thread::yield_now();
    }
    // SAFETY: it is our own child, which has not been waited for.
    unsafe { libc::kill(child.id() as i32, signal) };
    assert_eq!((child.wait().unwrap().signal(), entries().len()), (Some(signal), before));
}
