//! A classified cloud, and square windows into it.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context as _, Result, ensure};

pub(crate) struct Scan {
    /// With z up.
    pub(crate) points: Vec<[f64; 3]>,
    pub(crate) classes: Vec<u8>,
}

impl Scan {
    pub(crate) fn read(path: &Path) -> Result<Self> {
        let file = cuscratch_formats::read(path)?;
        let classes = || {
            let classes = file.attribute("class")?;
            ensure!(!classes.is_empty(), "it has no points");
            let are_bytes = classes.iter().all(|&class| f64::from(class as u8) == class);
            ensure!(
                are_bytes && classes.len() == file.positions.len(),
                "its classes are not whole numbers from 0 to 255"
            );
            Ok(classes.iter().map(|&class| class as u8).collect())
        };
        let classes = classes().with_context(|| path.display().to_string())?;
        Ok(Self { points: file.positions, classes })
    }

    /// About how far apart its points are, seen from above. Stray points do not count.
    pub(crate) fn spacing(&self) -> f64 {
        let side = |axis: usize| {
            let mut along = Vec::from_iter(self.points.iter().map(|point| point[axis]));
            along.sort_unstable_by(f64::total_cmp);
            2.0 * (along[along.len() * 3 / 4] - along[along.len() / 4])
        };
        (side(0) * side(1) / self.points.len() as f64).sqrt()
    }
}

/// A scan's rows, by the square tile that each lies in.
pub(crate) struct Tiles<'a> {
    pub(crate) scan: &'a Scan,
    side: f64,
    rows: BTreeMap<[i64; 2], Vec<usize>>,
}

impl<'a> Tiles<'a> {
    pub(crate) fn new(scan: &'a Scan, side: f64) -> Self {
        let mut tiles = Self { scan, side, rows: BTreeMap::new() };
        for (row, &[x, y, _]) in scan.points.iter().enumerate() {
            let tile = [x, y].map(|c| (c / side).floor() as i64);
            tiles.rows.entry(tile).or_default().push(row);
        }
        tiles
    }

    /// Each tile's middle, and its rows in ascending order.
    pub(crate) fn iter(&self) -> impl Iterator<Item = ([f64; 2], &[usize])> {
        self.rows.iter().map(|(tile, rows)| (tile.map(|i| (i as f64 + 0.5) * self.side), &rows[..]))
    }

    /// The rows within `reach` of `centre` along x and y.
    pub(crate) fn around(&self, centre: [f64; 2], reach: f64) -> impl Iterator<Item = usize> {
        let [xs, ys] =
            centre.map(|c| [c - reach, c + reach].map(|end| (end / self.side).floor() as i64));
        let tiles = (xs[0]..=xs[1]).flat_map(move |x| self.rows.range([x, ys[0]]..=[x, ys[1]]));
        let is_near = move |&row: &usize| {
            (0..2).all(|i| (self.scan.points[row][i] - centre[i]).abs() <= reach)
        };
        tiles.flat_map(|(_, rows)| rows.iter().copied()).filter(is_near)
    }
}
