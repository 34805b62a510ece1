//! Delimited text.

use crate::*;

const POINTS: [[f64; 3]; 2] = [[1.5, 2.0, 3.0], [4.5, 5.0, 6.0]];

#[rstest]
#[case::spaces("1.5 2 3\n4.5 5 6\n")]
#[case::mixed_blanks("  1.5\t2  3 \n4.5 5\t\t6")]
#[case::spaced_commas("1.5 , 2 , 3\n4.5, 5, 6\n")]
#[case::bars("1.5|2|3\n4.5|5|6\n")]
#[case::trailing_separators("x;y;z;\n1.5;2;3;\n;;;\n4.5;5;6\n")]
#[case::decimal_commas("x;y;z\n1,5;2;3\n4,500;5;6\n")]
#[case::quoted_decimal_commas("\"1,5\",2,3\n\"4,5\",5,6\n")]
#[case::header_order("id,Z,x,y\n0,3,1.5,2\n1,6,4.5,5\n")]
#[case::units("id X (m) Y (m) Z (m)\n7 1.5 2 3\n8 4.5 5 6\n")]
#[case::units_row("X [m],Y [m],Z [m]\nm,m,m\n1.5,2,3\n4.5,5,6\n")]
#[case::titles("sep=;\nSurvey 12 of 2024\n\n\"x\";\"y\";\"z\"\n1.5;2;3\n4.5;5;6\n")]
#[case::header_in_a_comment("# columns: id x y z\n7 1.5 2 3\n# more\n8 4.5 5 6\n")]
#[case::comment_on_axes("# these are x y z\n1.5 2 3\n4.5 5 6\n")]
#[case::joined_files("x,y,z\n1.5,2,3\nx,y,z\n4.5,5,6\n")]
#[case::counts("1\n1.5 2 3\n1\n4.5 5 6\n")]
#[case::labels("x,y,z,label\n1.5,2,3,low brick wall\n4.5,5,6,\"a, \"\"b\"\"\nc\"\n")]
#[case::empty_cells("a\tx\ty\tz\n\t1.5\t2\t3\nb c\t4.5\t5\t6\n")]
#[case::times("time,x,y,z\n2024-01-01 10:00:00,1.5,2,3\n2024-01-01 10:00:01,4.5,5,6\n")]
#[case::times_with_no_header("2024-01-01 10:00,1.5,2,3\n2024-01-02 10:00,4.5,5,6\n")]
#[case::times_among_spaces("t x y z\n2024-01-01 10:00 1.5 2 3\n2024-01-02 10:00 4.5 5 6\n")]
#[case::labels_among_spaces("low wall 1.5 2 3 a\ntree 4.5 5 6 b c d\n")]
#[case::row_names("\"x\" \"y\" \"z\"\n\"7\" 1.5 2 3\n\"9\" 4.5 5 6\n")]
#[case::bare_row_names("x y z\n1 1.5 2 3\n2 4.5 5 6\n")]
#[case::short_header("x y z\n1.5 2 3 9\n4.5 5 6 9\n")]
#[case::pandas(",0,1,2\n0,1.5,2,3\n1,4.5,5,6\n")]
#[case::other_names("East,North,Up\n1.5,2,3\n4.5,5,6\n")]
#[case::more_columns("1.5 2 3 255 0 0\n4.5 5 6 0 0 0\n")]
#[case::pandas_with_names(",a,b,c\n0,1.5,2,3\n1,4.5,5,6\n")]
#[case::survey("Point,Northing (m),Easting (m),Elev.\n1,2,1.5,3\n2,5,4.5,6\n")]
#[case::plane_and_height("id;X;Y;Height\n1;1.5;2;3\n2;4.5;5;6\n")]
#[case::stems("id,pos_x,pos_y,pos_z,vel_x,vel_y,vel_z\n1,1.5,2,3,0,0,0\n2,4.5,5,6,0,0,0\n")]
#[case::suffixes("id,X Coord,Y Coord,Z Coord\n1,1.5,2,3\n2,4.5,5,6\n")]
#[case::paraview("\"T\",\"Points:0\",\"Points:1\",\"Points:2\"\n9,1.5,2,3\n9,4.5,5,6\n")]
#[case::three_of_any_name("a,b,c,note\n1.5,2,3,x\n4.5,5,6,y\n")]
fn a_table_gives_its_points(#[case] text: &str) {
    let table = read("txt", text).unwrap();
    assert_eq!(table.positions, POINTS);
    assert_warns(&table, "");
}

#[test]
fn x_and_y_alone_are_a_plane() -> Result<()> {
    let table = read("csv", "id,x,y,label\n1,1.5,2,7\n2,4.5,5,8\n")?;
    assert_eq!(table.positions, [[1.5, 2.0, 0.0], [4.5, 5.0, 0.0]]);
    assert!(table.source.is_planar && names(&table) == ["id", "class"]);
    Ok(())
}

#[test]
fn a_total_can_be_skipped() -> Result<()> {
    let text = "name,x,y,z\na,1.5,2,3\nb,4.5,5,6\nTOTAL:,6,7,9\n";
    assert_fails(read("csv", text), "line 4: `TOTAL:` seems to sum up other rows");
    let table = read_with("csv", text, &ReadOptions::default().with_skip_invalid())?;
    assert_eq!((&table.positions[..], &table.source.skipped_rows[..]), (&POINTS[..], &[2][..]));
    Ok(())
}

#[rstest]
#[case("0.5 1.0000001", [0.5, 1.0])]
#[case("-0.001 1.2", [0.0, 1.0])]
#[case("51 255.00002", [0.2, 1.0])]
#[case("0 2", [0.0, 2.0 / 255.0])]
#[case("13107 65535", [0.2, 1.0])]
fn a_colour_that_overshoots_leaves_the_others_alone(
    #[case] given: &str,
    #[case] expected: [f64; 2],
) {
    let table = read("xyz", format!("x y z r g b\n0 0 0 0 {given}\n")).unwrap();
    assert_eq!(table.attribute("color").unwrap()[1..], expected);
}

#[rstest]
#[case::word("1 2 3\r\n\r\n4 five 6\r\n", "line 3: `five` is not a number")]
#[case::word_first("1 two 3\n4 5 6\n", "line 1: `two` is not a number")]
#[case::empty_cell("x,y,z\r1,,3\r4,5,6\r", "line 2: a number is missing")]
#[case::error_cell("1,2,3\n#DIV/0!,6,7\n", "line 2: `#DIV/0!`")]
#[case::thousands("1,2,3\n1,234.5,6,7\n", "line 2: `1,234.5,6,7` has 4 fields")]
#[case::quoted_thousands("1,2,3\n\"1,234.5\",6,7\n", "line 2: `1,234.5` has a comma")]
#[case::either_mark("1,234;2;3\n5,678;2;3\n", "line 1: `1,234` has a comma")]
#[case::both_marks("1.5;2;3\n4,5;2;3\n", "line 2: `4,5` has a comma")]
#[case::short_row("1 2 3 4\n1 2 3\n", "line 2: `1 2 3` has 3 fields")]
#[case::open_quote("1,2,3,\"a\n4,5,6,b\n7,8,9,c\n", "line 1: it opens a quote")]
#[case::two_columns("1,2\n3,4\n", "holds three numbers; line 1 is `1,2`")]
#[case::infinite("1 2 3\n1e999 0 0\n", "row 1 is not finite")]
#[case::cut_short("3\n1.5 2 3\n4.5 5 6\n", "a line above its 2 rows claims 3")]
#[case::counter("1,5,5,5\n2,6,6,6\n", "column 0 seems to count the rows")]
#[case::ids("17 0.5 0.5 1\n4 1.5 0.5 1\n9 0.5 1.5 1\n", "column 0 seems to count the rows")]
#[case::counter_of_a_plane("1 .5 .5\n2 .5 .5\n3 .5 .5\n4 .5 .5\n", "seems to count the rows")]
#[case::short_header("x y z\n7 1.5 2 3\n8 4.5 5 6\n", "fewer names")]
#[case::unknown_names("a,b,c,d\n1.5,2,3,4\n", "no x, y and z among `a`, `b`, `c`, `d`")]
#[case::id_among_three("ID,u,v\n7,2,3\n", "`columns`")]
#[case::unknown_z("x,y,depth\n1,2,3\n", "`columns`")]
#[case::two_heights("x,y,height,elevation\n1,2,3,4\n", "may be `x`, `y`, `elevation` or")]
#[case::numbers_for_names("0,1,2,3\n1.5,2,3,4\n", "may be a header or a point")]
fn what_is_in_doubt_is_named(#[case] text: &str, #[case] message: &str) {
    assert_fails(read("csv", text), message);
}

#[test]
fn columns_are_chosen_by_name_or_number() -> Result<()> {
    let text = "id,Up,East,North\n1,3,1.5,2\n2,6,4.5,5\n";
    let with = |columns| read_with("csv", text, &ReadOptions::default().with_columns(columns));
    for columns in [["east", "North", "Up"], ["2", "3", "1"], ["East", "3", "up"]] {
        let table = with(columns)?;
        assert_eq!((&table.positions[..], names(&table)), (&POINTS[..], vec!["id"]));
        assert_warns(&table, "");
    }
    assert_fails(with(["x", "y", "z"]), "no `x` among `id`, `Up`, `East`, `North`");
    assert_fails(with(["2", "3", "4"]), "no `4`");
    assert_fails(with(["2", "East", "1"]), "named twice");
    Ok(())
}

#[test]
fn other_columns_become_attributes() -> Result<()> {
    let text = "x,y,z,R,G,B,Classification,note,Nx,Ny,Nz,depth\n\
                1,2,3,255,0,51,2,a,0,0,1,7\n,,,0,0,0,0,b,0,0,0,0\n4,5,6,0,0,0,6,c,1,0,0,\n";
    let table = read_with("csv", text, &ReadOptions::default().with_skip_invalid())?;
    assert_eq!(names(&table), ["color", "class", "normal", "depth"]);
    assert_eq!(table.attribute("color")?, [1.0, 0.0, 0.2, 0.0, 0.0, 0.0]);
    assert_eq!(
        (table.attribute("class")?, &table.source.skipped_rows),
        (&[2.0, 6.0][..], &vec![1])
    );
    assert!(table.attribute("depth")?[1].is_nan());
    assert_warns(&table, "left out 1 of 3 rows");
    assert_fails(table.attribute("note"), "color, class, normal, depth");

    let options = ReadOptions::default().with_skip_invalid().with_skip_attributes();
    assert_eq!(read_with("csv", text, &options)?.attributes, []);
    Ok(())
}

#[test]
fn a_header_alone_is_an_empty_cloud() -> Result<()> {
    assert_eq!(read("csv", "x,y,z\n")?, Geometry::default());
    Ok(())
}

#[rstest]
#[case("a.xyzn", "normal")]
#[case("a.xyzrgb", "color")]
fn an_extension_names_the_later_columns(#[case] name: &str, #[case] attribute: &str) -> Result<()> {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join(name), "0.5 2 3 1 0 0\n4.5 1 6 0 0.5 1\n").unwrap();
    let cloud = cuscratch_formats::read(folder.path().join(name))?;
    assert_eq!(cloud.attribute(attribute)?, [1.0, 0.0, 0.0, 0.0, 0.5, 1.0]);
    Ok(())
}
