//! A band's value anywhere.

use cuscratch_alloc::Result;
use cuscratch_surface as surface;
use cuscratch_topology::SampleOptions;
use tch::Tensor;

use crate::call::{Convert, OrError, tensor};
use crate::shim::{attach, is_recorded};
use crate::{Band, Batch, Ops};

impl Ops {
    /// As [`surface::sample`], at f32 or f64 points: f32 distances, with the points' leading axes. Their gradient
    /// reaches the points and the band's distances.
    pub fn sample_band<'a>(&self, band: &Band, points: impl Into<Batch<'a>>) -> Result<Tensor> {
        let (call, points) = (self.on(band.grids.device())?, points.into());
        let placed = call.positions("points", points)?;
        let found = band.with_values(
            &call,
            "band",
            |band| with_points!(placed, all => surface::sample(&call.cx, band, all)),
        )?;
        let mut distances = tensor(found.distances, &placed.leading, &[])?;

        if is_recorded(&[&band.distances, points.tensor]) {
            let slopes = tensor::<f32>(found.gradients.cast()?, &placed.leading, &[3])?;
            let (ops, grids, offsets) =
                (self.with_value_checks(false), band.grids.clone(), points.offsets.cloned());
            let shape = band.distances.size();
            let (inputs, saved) = ([&band.distances, points.tensor], [points.tensor, &slopes]);
            attach(&inputs, &saved, &mut [&mut distances], move |backward| {
                let (upstream, [points, slopes]) =
                    (backward.single(&ops)?.1, [0, 1].map(|i| &backward.saved[i]));
                let for_band = || {
                    let points = Batch { tensor: points, offsets: offsets.as_ref() };
                    let options = SampleOptions::default().with_background(0.0);
                    ops.splat_with(&grids, points, upstream, options)?.f_reshape(&shape).or_error()
                };
                let for_points = || {
                    upstream
                        .f_unsqueeze(-1)
                        .and_then(|each| each.f_mul(slopes))
                        .or_error()?
                        .converted(points.kind())
                };
                Ok(vec![
                    backward.is_needed[0].then(for_band).transpose()?,
                    backward.is_needed[1].then(for_points).transpose()?,
                ])
            })?;
        }
        Ok(distances)
    }
}
