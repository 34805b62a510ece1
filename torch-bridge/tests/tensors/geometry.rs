//! Between what files hold and tensors.

use cuscratch_formats::{Attribute, Geometry, Scalar};
use cuscratch_torch::GeometryTensors;

use crate::support::*;

fn triangle(x: f64) -> Geometry {
    Geometry::new(vec![[x, 0.0, 0.0], [x + 0.1, 0.0, 0.0], [x, 0.1, 0.5]], vec![[0, 1, 2]])
}

#[apply(devices)]
fn a_geometry_goes_to_tensors_and_back(device: Device) -> Result<()> {
    let mesh = triangle(5_400_000.01)
        .with_attribute(Attribute::new("class", 1, vec![2.0, 6.0, 2.0]))
        .with_attribute(Attribute::new("pair", 2, vec![0.5, 1.0, f64::INFINITY, 2.0, 3.0, 4.0]));
    let positions = mesh.positions_tensor((Kind::Double, device))?.set_requires_grad(true);
    let classes = mesh.attribute_tensor("class", (Kind::Int64, device))?;
    let pairs = mesh.attribute_tensor("pair", (Kind::Half, device))?;
    assert_eq!((classes.size(), pairs.size(), pairs.device()), (vec![3], vec![3, 2], device));

    let back = Geometry::from_tensors(&positions, Some(&mesh.triangles_tensor(device)?))?
        .with_tensor("class", &classes)?
        .with_tensor("pair", &pairs.tr().contiguous().tr())?;
    assert_eq!((&back, back.attributes[1].scalar()), (&mesh, Some(Scalar::F32)));

    let empty = Geometry::default().positions_tensor((Kind::Float, device))?;
    assert_eq!(
        (empty.size(), Geometry::from_tensors(&empty, None)?),
        (vec![0, 3], Geometry::default())
    );
    Ok(())
}

#[test]
fn what_tensors_would_lose_is_refused() -> Result<()> {
    let said = |result: cuscratch_alloc::Result<()>| result.unwrap_err().to_string();
    let options = (Kind::Float, Device::Cpu);
    assert!(
        said(triangle(5_400_000.01).positions_tensor(options).map(drop)).contains("ask for Double")
    );
    let mesh = triangle(0.0).with_attribute(Attribute::new("class", 1, vec![2.0, f64::NAN, 0.5]));
    assert!(
        said(mesh.attribute_tensor("class", (Kind::Int64, Device::Cpu)).map(drop))
            .contains("NaN in `class`")
    );

    let (points, faces) = (mesh.positions_tensor(options)?, mesh.triangles_tensor(Device::Cpu)?);
    assert!(
        said(Geometry::from_tensors(&points, Some(&(faces + 1))).map(drop))
            .contains("of the 3 positions")
    );
    assert!(
        said(Geometry::from_tensors(&points.unsqueeze(0), None).map(drop)).contains("[1, 3, 3]")
    );
    assert!(
        said(mesh.with_tensor("a", &points.narrow(0, 0, 2)).map(drop)).contains("2 rows for 3")
    );
    Ok(())
}
