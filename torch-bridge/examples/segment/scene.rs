//! A generated town, as an aircraft would scan it.

use fastrand::Rng;

use crate::scan::Scan;

// The classes of LAS.
const GROUND: u8 = 2;
const TREE: u8 = 5;
const BUILDING: u8 = 6;

/// In metres. Each plot has a house, trees or nothing.
const PLOT: f64 = 32.0;
const PLOTS: usize = 8;
const POINTS: usize = 120_000;

/// Of something that stands on the ground.
struct Shape {
    class: u8,
    centre: [f64; 2],
    half_sides: [f64; 2],
    angle: f64,
    height: f64,
}

pub(crate) fn between(random: &mut Rng, low: f64, high: f64) -> f64 {
    low + (high - low) * random.f64()
}

impl Shape {
    fn new(random: &mut Rng, class: u8, plot: [f64; 2]) -> Self {
        let (sides, heights, leeway) = if class == TREE {
            ([2.5, 5.0], [6.0, 16.0], 11.0)
        } else {
            ([4.0, 10.0], [4.0, 14.0], 2.0)
        };
        let side = between(random, sides[0], sides[1]);
        Self {
            class,
            centre: plot.map(|c| c + between(random, -leeway, leeway)),
            half_sides: [
                side,
                if class == TREE { side } else { between(random, sides[0], sides[1]) },
            ],
            angle: between(random, 0.0, 3.0),
            height: between(random, heights[0], heights[1]),
        }
    }

    /// How far above its foot a pulse at `[x, y]` meets it. Some pass through a crown.
    fn hit(&self, random: &mut Rng, [x, y]: [f64; 2]) -> Option<f64> {
        let ((sin, cos), [x, y]) = (self.angle.sin_cos(), [x - self.centre[0], y - self.centre[1]]);
        let [u, v] =
            [(x * cos + y * sin) / self.half_sides[0], (y * cos - x * sin) / self.half_sides[1]];
        match self.class {
            TREE if u.hypot(v) < 1.0 && random.f64() < 0.8 => {
                let crown = (1.0 - u * u - v * v).sqrt() * (1.0 - random.f64().powi(2));
                Some(self.height * (0.4 + 0.6 * crown))
            }
            BUILDING if u.abs().max(v.abs()) < 1.0 => Some(self.height + 3.0 * (1.0 - u.abs())),
            _ => None,
        }
    }
}

pub(crate) fn generate(seed: u64) -> Scan {
    let random = &mut Rng::with_seed(seed);
    let waves = [(); 5].map(|()| [(); 3].map(|()| between(random, -1.0, 1.0)));
    let ground = |[x, y]: [f64; 2]| -> f64 {
        waves.iter().map(|[a, b, phase]| 2.5 * ((a * x + b * y) / 25.0 + 3.0 * phase).sin()).sum()
    };
    let plots = Vec::from_iter((0..PLOTS * PLOTS).map(|plot| {
        let centre = [plot / PLOTS, plot % PLOTS].map(|i| (i as f64 + 0.5) * PLOT);
        let classes = [&[BUILDING][..], &[BUILDING, TREE], &[TREE; 5], &[TREE]][random.usize(..4)];
        Vec::from_iter(classes.iter().map(|&class| Shape::new(random, class, centre)))
    }));
    let pulse = |_| {
        let at = [(); 2].map(|()| between(random, 0.0, PLOT * PLOTS as f64));
        let [i, j] = at.map(|c| ((c / PLOT) as usize).min(PLOTS - 1));
        let hits = plots[i * PLOTS + j]
            .iter()
            .filter_map(|shape| Some((ground(shape.centre) + shape.hit(random, at)?, shape.class)));
        let (z, class) = hits.fold((ground(at), GROUND), |a, b| if b.0 > a.0 { b } else { a });
        ([at[0], at[1], z + between(random, -0.05, 0.05)], class)
    };
    let (points, classes) = (0..POINTS).map(pulse).unzip();
    Scan { points, classes }
}
