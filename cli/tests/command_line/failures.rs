//! Bad input, and too little memory.

use crate::*;

#[test]
fn a_failure_is_one_line_and_leaves_no_file() {
    let folder = Folder::new();
    folder.write("good.xyz", "0 0 0\n100 0 0\n");
    folder.write("word.xyz", "1 2 3\n4 five 6\n");
    folder.write("comma.xyz", "1,500 2,500 3,500\n");
    folder.write("shifted.csv", "1,2,3\n1,234.5,6,7\n");
    folder.write("quoted.csv", "1,2,3\n\"1,234.5\",6,7\n");
    folder.write("cell.csv", "1,2,3\n#DIV/0!,6,7\n");
    folder.write("nan.xyz", "1 2 3\nnan 0 0\n");
    folder.write("junk.nvdb", "junk");
    folder.write("l.obj", CONCAVE);
    folder.write("past.obj", "v 0 0 0\nf 1 1 2\n");
    folder.write("cut.stl", "solid a\nfacet normal 0 0 0\n");
    folder.write_npy("flat.npy", Order::C, &[1, 2], &[0.0f32; 2]);
    folder.write_npy("wide.npy", Order::C, &[1, 3], &[0, 1i64 << 40, 0]);
    let wide = fs::read(folder.path("wide.npy")).unwrap();
    folder.write("cut.npy", &wide[..wide.len() - 1]);
    folder.write("deep.npy", [&b"\x93NUMPY\x01\0\x40\0"[..], &[b'['; 64]].concat());
    folder.write("long.npy", b"\x93NUMPY\x02\0\xff\xff\xff\xff");
    folder.json("voxelize good.xyz -o one.nvdb --voxel-size 1");
    folder.json("voxelize good.xyz -o two.nvdb --resolution 50");

    for (line, message) in [
        ("info deep.npy", "deep.npy: its records are nested, or its header"),
        ("info long.npy", "long.npy: its header is over"),
        ("voxelize l.obj -o out.nvdb --distances out.nvdb", "named for both outputs"),
        ("voxelize none.xyz -o out.nvdb", "none.xyz: No such file"),
        ("voxelize good.xyz word.xyz -o out.nvdb", "word.xyz: line 2: `five` is not a number"),
        ("voxelize comma.xyz -o out.nvdb", "comma.xyz: line 1: `1,500` has a comma"),
        ("info shifted.csv", "shifted.csv: line 2: `1,234.5,6,7` has 4 fields"),
        ("info quoted.csv", "quoted.csv: line 2: `1,234.5` has a comma"),
        ("info cell.csv", "cell.csv: line 2: `#DIV/0!` is not a number"),
        (
            "voxelize nan.xyz -o out.nvdb",
            "nan.xyz: row 1 is not finite; to leave such rows out, set --skip-invalid",
        ),
        ("voxelize flat.npy -o out.nvdb", "flat.npy: its shape is [1, 2]"),
        ("voxelize wide.npy -o out.nvdb", "wide.npy: row 0: 1099511627776 does not fit"),
        ("voxelize cut.npy -o out.nvdb", "cut.npy: it is cut short"),
        ("voxelize good.xyz -o out.nvdb --voxel-size 1e-9", "good.xyz: the voxel of row 1"),
        ("voxelize good.xyz -o out.nvdb --voxel-size -1", "expected a positive number"),
        ("voxelize good.xyz -o out.nvdb --repeat 0", "--repeat"),
        ("voxelize good.xyz -o no/out.nvdb", "no/out.nvdb: No such file"),
        ("voxelize good.xyz", "--output"),
        ("voxelize past.obj -o out.nvdb", "past.obj: face 0 has an index outside"),
        ("voxelize cut.stl -o out.nvdb", "cut.stl: it is cut short"),
        ("voxelize l.obj -o out.nvdb --band 0", "expected a positive number"),
        ("voxelize l.obj -o out.nvdb --voxel-size 1e-7 --max-work 1e99", "l.obj: the result needs"),
        ("voxelize l.obj -o out.nvdb --band 30000", "or raise --max-work"),
        ("voxelize l.obj -o out.nvdb --max-work 1e3", "over the limit of 1e3"),
        ("voxelize good.xyz -o out.nvdb --max-bytes 1000", "raise --max-bytes"),
        ("info good.xyz --max-bytes 10", "good.xyz: the result needs at least 24 bytes"),
        ("info good.xyz --columns a,b,c", "good.xyz: --columns: there is no `a`"),
        ("info good.xyz --columns 0,1", "expected three"),
        ("voxelize good.xyz -o out.nvdb --origin 1,nan,3", "expected three numbers"),
        ("info smoke.vdb", "smoke.vdb: .vdb files are not read; convert"),
        ("voxelize l.obj -o no/out.nvdb --distances d.npy", "no/out.nvdb"),
        ("voxelize good.xyz -o out.nvdb --distances d.npy", "good.xyz: --distances needs meshes"),
        ("info junk.nvdb", "junk.nvdb: it is not a NanoVDB file"),
        ("topology one.nvdb -o out.nvdb --pass dilate:7", "dilate:6|18|26"),
        (
            "topology one.nvdb -o out.nvdb --pass refine:4000000000",
            "one.nvdb: the result for member 0",
        ),
        ("merge one.nvdb two.nvdb -o out.nvdb", "two.nvdb: invalid `batches`: the transforms"),
    ] {
        folder.assert_fails(line, message);
    }
}

#[test]
fn a_result_over_the_limit_on_address_space_is_refused() {
    let folder = Folder::new();
    folder.write("p.xyz", "1 2 3\n");
    assert!(folder.command("voxelize p.xyz -o p.nvdb --device cpu").status().unwrap().success());
    let line = "topology p.nvdb --pass refine:4000 -o q.nvdb --device cpu";
    let limited = folder.command_after("ulimit -v 8000000", line);
    folder.assert_command_fails(limited, "over the limit of 8192000000");
}

/// Its 30 MB of coordinates take 240 as positions.
#[test]
fn running_out_of_memory_is_one_line() {
    let folder = Folder::new();
    let header = "{'descr': '|u1', 'fortran_order': False, 'shape': (10000000, 3)}\n";
    let start = [b"\x93NUMPY\x01\0", &[header.len() as u8, 0][..], header.as_bytes()].concat();
    folder.write("big.npy", [start, vec![0; 30_000_000]].concat());
    let limited = folder.command_after(
        "export RAYON_NUM_THREADS=1 && ulimit -d 200000",
        "knn big.npy -k 1 -o out --device cpu",
    );
    folder.assert_command_fails(limited, "out of memory");
}

#[test]
fn a_closed_standard_error_changes_no_status() {
    let folder = Folder::new();
    folder.write("warned.xyz", "1 2 3 4\n");
    for (line, status) in [("info warned.xyz", 0), ("info none.xyz", 1), ("info", 2)] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let output = folder.command(line).stderr(writer).output().unwrap();
        assert_eq!(output.status.code(), Some(status), "{line}");
    }
}
