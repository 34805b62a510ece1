//! NumPy arrays, in either order and either endianness.

use anyhow::{Context, Result, bail, ensure};
use npyz::{DType, Deserialize, NpyFile, NpyHeader, Order, TypeChar};

use super::Geometry;

pub(crate) struct Array {
    pub(crate) shape: Vec<usize>,
    /// In C order.
    pub(crate) values: Values,
}

pub(crate) enum Values {
    Integers(Vec<i64>),
    Singles(Vec<f32>),
    Doubles(Vec<f64>),
}

/// npyz allocates what a header claims, and takes time exponential in how deep it nests.
fn check_header(bytes: &[u8]) -> Result<()> {
    let (len, rest) = match *bytes.strip_prefix(b"\x93NUMPY").context("it is not a NumPy file")? {
        [1, _, a, b, ref rest @ ..] => (u32::from_le_bytes([a, b, 0, 0]), rest),
        [_, _, a, b, c, d, ref rest @ ..] => (u32::from_le_bytes([a, b, c, d]), rest),
        _ => bail!("it is cut short"),
    };
    ensure!(len <= u16::MAX.into(), "its header is over 65,535 bytes");
    let text = rest.get(..len as usize).context("it is cut short")?;
    let brackets = text.iter().filter(|letter| b"([{".contains(letter)).count();
    ensure!(brackets <= 2, "its elements are records, not numbers, or its header is damaged");
    Ok(())
}

pub(crate) fn array(mut bytes: &[u8]) -> Result<Array> {
    check_header(bytes)?;
    let header = NpyHeader::from_reader(&mut bytes).context("it is not a NumPy file")?;
    let DType::Plain(kind) = header.dtype() else { bail!("its elements are records, not numbers") };
    let size =
        header.shape().iter().try_fold(kind.size_field(), |size, &len| size.checked_mul(len));
    ensure!(
        size.is_some_and(|size| size <= bytes.len() as u64),
        "it is cut short: {} bytes are too few for the shape {:?}",
        bytes.len(),
        header.shape()
    );
    let shape = header.shape().iter().map(|&len| len as usize).collect();
    let file = NpyFile::with_header(header, bytes);
    let values = match (kind.type_char(), kind.size_field()) {
        (TypeChar::Float, 4) => Values::Singles(in_c_order(file)?),
        (TypeChar::Float, 8) => Values::Doubles(in_c_order(file)?),
        (TypeChar::Int, 1) => integers::<i8>(file)?,
        (TypeChar::Int, 2) => integers::<i16>(file)?,
        (TypeChar::Int, 4) => integers::<i32>(file)?,
        (TypeChar::Int, 8) => integers::<i64>(file)?,
        (TypeChar::Uint, 1) => integers::<u8>(file)?,
        (TypeChar::Uint, 2) => integers::<u16>(file)?,
        (TypeChar::Uint, 4) => integers::<u32>(file)?,
        (TypeChar::Uint, 8) => integers::<u64>(file)?,
        _ => bail!("its type is {kind}, not an integer, float32 or float64"),
    };
    Ok(Array { shape, values })
}

fn integers<T: Deserialize + Copy + TryInto<i64>>(file: NpyFile<&[u8]>) -> Result<Values> {
    let widened = in_c_order::<T>(file)?.into_iter().map(|value| value.try_into().ok());
    widened.collect::<Option<_>>().map(Values::Integers).context("a value does not fit 64 bits")
}

fn in_c_order<T: Deserialize + Copy>(file: NpyFile<&[u8]>) -> Result<Vec<T>> {
    let (order, shape, strides) = (file.order(), file.shape().to_vec(), file.strides().to_vec());
    let stored = file.into_vec::<T>()?;
    if order == Order::C {
        return Ok(stored);
    }
    let place = |index: u64| {
        let axes = shape.iter().zip(&strides).rev();
        axes.fold((index, 0), |(rest, at), (len, stride)| (rest / len, at + rest % len * stride)).1
    };
    Ok((0..stored.len() as u64).map(|index| stored[place(index) as usize]).collect())
}

pub(super) fn geometry(bytes: &[u8]) -> Result<Geometry> {
    let Array { shape, values } = array(bytes)?;
    ensure!(matches!(shape[..], [_, 3]), "its shape is {shape:?}, not (N, 3)");
    Ok(match values {
        Values::Singles(values) => Geometry::Singles(values.as_chunks().0.to_vec()),
        Values::Doubles(values) => Geometry::Doubles(values.as_chunks().0.to_vec()),
        Values::Integers(values) => {
            let narrow = |(index, &value): (usize, &i64)| {
                let outside =
                    || format!("row {}: {value} does not fit a 32-bit coordinate", index / 3);
                i32::try_from(value).ok().with_context(outside)
            };
            let values = values.iter().enumerate().map(narrow).collect::<Result<Vec<_>>>()?;
            Geometry::Voxels(values.as_chunks().0.to_vec())
        }
    })
}
