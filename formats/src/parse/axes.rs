//! Which columns of a table are the position. Where that is in doubt, the user must say.

use std::collections::HashSet;

use cuscratch_base::{Error, Result};

use super::columns::{Column, known};
use super::job::Reading;
use super::text::quoted;
use super::{ensure, fault};

/// The z of a planar table.
pub(crate) const NO_COLUMN: usize = usize::MAX;
const MOST_LISTED: usize = 12;

/// What may stand beside an axis's letter, or before its number, as in `pos_x`, `X_m` and `Points:0`.
const STEMS: [&str; 23] = [
    "p",
    "pos",
    "position",
    "coord",
    "coords",
    "coordinate",
    "coordinates",
    "point",
    "points",
    "pt",
    "vertex",
    "loc",
    "location",
    "center",
    "centre",
    "centroid",
    "utm",
    "m",
    "cm",
    "mm",
    "ft",
    "meters",
    "metres",
];
/// The names of x and y in a survey.
const MAP_AXES: [[&str; 2]; 3] = [["easting", "northing"], ["east", "north"], ["e", "n"]];
const HEIGHTS: [&str; 8] = ["z", "elevation", "elev", "height", "altitude", "alt", "up", "h"];
const COUNTERS: [&str; 15] = [
    "id", "pointid", "fid", "objectid", "index", "idx", "no", "nr", "num", "number", "point", "pt",
    "row", "station", "unnamed0",
];
/// These are in degrees, and in either order.
const ANGLES: [&str; 6] = ["lat", "latitude", "lon", "long", "lng", "longitude"];
/// A billion seconds of Unix time passed in 2001. No survey has such coordinates, but in millimetres.
const LEAST_TIME: f64 = 1e9;

/// The columns of numbers in a table whose names may say nothing of its position.
pub(crate) struct Numbers {
    pub(crate) columns: Vec<usize>,
    pub(crate) have_names: bool,
    /// The first rows of the first three.
    pub(crate) start: Vec<[f64; 3]>,
}

impl Numbers {
    /// So many are enough.
    pub(crate) const ROWS: usize = 100;

    /// Whether the first of four columns or more runs as a clock does: always up, and in even steps or past a
    /// billion. A lattice's x does so too, but beside a y and a z that stay.
    fn start_with_a_time(&self) -> bool {
        let rows = &self.start;
        let steps = Vec::from_iter(rows.windows(2).map(|pair| pair[1][0] - pair[0][0]));
        let is_even = || steps.iter().all(|step| (step / steps[0] - 1.0).abs() < 1e-3);
        self.columns.len() > 3
            && steps.len() >= 5
            && steps.iter().all(|&step| step > 0.0)
            && (rows[0][0] >= LEAST_TIME || is_even())
            && rows.iter().any(|row| row[1..] != rows[0][1..])
    }

    /// Whether the first column goes up by one, or has a whole number for each row beside two that have fractions.
    /// With no fourth column it takes more to think so.
    pub(crate) fn start_with_a_count(&self) -> bool {
        let rows = &self.start;
        let has_fractions = |column: usize| rows.iter().any(|row| row[column].fract() != 0.0);
        let goes_up = rows.len() > 1 && rows.windows(2).all(|it| it[1][0] == it[0][0] + 1.0);
        let distinct = HashSet::<u64>::from_iter(rows.iter().map(|row| row[0].to_bits())).len();
        let stands_out = distinct == rows.len() && has_fractions(1) && has_fractions(2);
        !has_fractions(0)
            && match self.columns.len() {
                ..=3 => goes_up && stands_out && rows.len() >= 4,
                _ => goes_up || (stands_out && rows.len() >= 3),
            }
    }
}

/// A name may be in any case, and have a unit after it, as in `X (m)`.
fn find(names: &[&str], wanted: &str) -> Option<usize> {
    let is_wanted = |name: &str| name.eq_ignore_ascii_case(wanted);
    let is_with_unit =
        |name: &&str| name.split(['(', '[']).next().map(str::trim).is_some_and(is_wanted);
    (names.iter().position(|&name| name == wanted))
        .or_else(|| names.iter().position(|name| is_wanted(name)))
        .or_else(|| names.iter().position(is_with_unit))
}

/// Its letters and digits in lower case, without a unit in brackets.
fn plain(name: &str) -> String {
    let is_unit = |rest: &str| !rest.starts_with(|letter: char| letter.is_ascii_digit());
    let name =
        name.split_once(['(', '[']).filter(|(_, rest)| is_unit(rest)).map_or(name, |it| it.0);
    name.chars().filter(|letter| letter.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}

/// Each set of columns that has common names for a position. Its z may be [`NO_COLUMN`].
fn named_positions(names: &[&str]) -> Vec<[usize; 3]> {
    if let [Some(x), Some(y), Some(z)] = ["x", "y", "z"].map(|axis| find(names, axis)) {
        return vec![[x, y, z]];
    }
    let names = Vec::from_iter(names.iter().map(|name| plain(name)));
    let at = |wanted: &str| names.iter().position(|name| name == wanted);
    let mut found = Vec::new();
    let mut add = |[x, y]: [&str; 2], heights: &[&str]| {
        let Some((x, y)) = at(x).zip(at(y)) else { return };
        let mut heights = Vec::from_iter(heights.iter().filter_map(|height| at(height)));
        heights.resize(heights.len().max(1), NO_COLUMN);
        found.extend(heights.into_iter().map(|z| [x, y, z]));
    };
    for stem in STEMS {
        for [x, y, z] in [
            ["x", "y", "z"].map(|axis| format!("{stem}{axis}")),
            ["x", "y", "z"].map(|axis| format!("{axis}{stem}")),
            [0, 1, 2].map(|axis| format!("{stem}{axis}")),
        ] {
            if at(&z).is_some() || !z.ends_with('2') {
                add([&x, &y], &[&z]);
            }
        }
    }
    MAP_AXES.into_iter().chain([["x", "y"]]).for_each(|axes| add(axes, &HEIGHTS));
    found
}

/// The columns that have the names of the option `columns`, or else common ones for three axes.
pub(crate) fn find_axes(names: &[&str], job: &Reading<'_>) -> Option<[usize; 3]> {
    let find_all = |[x, y, z]: [&str; 3]| Some([find(names, x)?, find(names, y)?, find(names, z)?]);
    let asked = job.options.columns.as_ref().map(|asked| asked.each_ref().map(|name| name.trim()));
    let is_whole = |axes: &[usize; 3]| axes[2] != NO_COLUMN;
    asked.and_then(find_all).or_else(|| named_positions(names).into_iter().find(is_whole))
}

fn listed(names: &[&str]) -> String {
    let shown = Vec::from_iter(names.iter().take(MOST_LISTED).map(|name| quoted(name)));
    shown.join(", ") + if names.len() > MOST_LISTED { " and more" } else { "" }
}

fn as_asked(names: &[&str], asked: &[String; 3]) -> Result<[usize; 3]> {
    let [x, y, z] = asked.each_ref().map(|asked| {
        let found = asked.trim().parse().ok().or_else(|| find(names, asked.trim()));
        found.filter(|&column| column < names.len()).ok_or_else(|| {
            let (asked, names) = (quoted(asked), listed(names));
            let reason = format!("there is no {asked} among {names}; numbers count from 0");
            Error::invalid("columns", reason)
        })
    });
    match [x?, y?, z?] {
        [x, y, z] if x != y && y != z && x != z => Ok([x, y, z]),
        _ => Err(Error::invalid("columns", "one column is named twice")),
    }
}

/// The columns of x, y and z. A format that must name them has no `numbers`.
pub(crate) fn choose_axes(
    columns: &[Column],
    numbers: Option<&Numbers>,
    job: &Reading<'_>,
) -> Result<[usize; 3]> {
    let names = Vec::from_iter(columns.iter().map(|column| &*column.name));
    if let Some(asked) = &job.options.columns {
        return as_asked(&names, asked);
    }
    let unnamed =
        || fault!("it has no x, y and z among {}; set the option `columns`", listed(&names));
    let known = known(&names);
    let is_no_axis = |&at: &usize| COUNTERS.contains(&&*plain(names[at])) || known.contains(&at);
    let mut named = named_positions(&names);
    if named.iter().any(|axes| axes[2] != NO_COLUMN) {
        named.retain(|axes| axes[2] != NO_COLUMN);
    }
    match (&named[..], numbers) {
        (&[axes], _) if axes[2] != NO_COLUMN => Ok(axes),
        ([one, other, ..], _) if one[2] != NO_COLUMN => {
            let [one, other] = [one, other].map(|axes| listed(&axes.map(|axis| names[axis])));
            Err(fault!("its position may be {one} or {other}; set the option `columns`"))
        }
        (&[[x, y, _]], Some(Numbers { columns, .. })) => {
            let lacks_z = columns.iter().all(|at| [x, y].contains(at) || is_no_axis(at));
            lacks_z.then_some([x, y, NO_COLUMN]).ok_or_else(unnamed)
        }
        ([], Some(numbers @ Numbers { columns, have_names, .. })) => {
            let axes = *columns.first_chunk().ok_or_else(unnamed)?;
            let is_angle = |&at: &usize| ANGLES.contains(&&*plain(names[at]));
            if *have_names
                && (columns.len() > 3 || axes.iter().any(|at| is_no_axis(at) || is_angle(at)))
            {
                return Err(unnamed());
            }
            ensure!(
                !numbers.start_with_a_count() && !numbers.start_with_a_time(),
                "its column {} seems to count the rows or to tell the time, so its position is in doubt; set the option \
                 `columns`, whose numbers count from 0",
                axes[0]
            );
            Ok(axes)
        }
        _ => Err(unnamed()),
    }
}
