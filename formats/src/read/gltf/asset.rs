//! A glTF file's document and numbers.

use std::borrow::Cow;

use cuscratch_base::{Error, Result};
use glam::DVec3;
use gltf::Glb;
use gltf::json::accessor::{ComponentType, GenericComponentType};
use gltf::json::validation::Checked::Valid;
use gltf::json::{Accessor, buffer};
use serde_json::Value;

use super::buffers;
use crate::parse::{Endian, Reading, Scalar, bytes_at, ensure, fault, text};

const HEADER_BYTES: u32 = 12;
/// What is stored under these would be missed.
const UNREAD_EXTENSIONS: [&str; 3] =
    ["KHR_draco_mesh_compression", "EXT_meshopt_compression", "KHR_meshopt_compression"];

/// Parts are given their types only when they are used, so that no material or image can matter.
pub(super) struct Asset<'a> {
    pub(super) root: Value,
    /// One that cannot be had matters only if it is used.
    buffers: Vec<Result<Cow<'a, [u8]>>>,
}

/// The part `$index` of one of the root's lists, as its type in the `gltf` crate.
macro_rules! part {
    ($asset:expr, $list:literal, $index:expr) => {{
        let index: usize = $index;
        serde_json::from_value($asset.root[$list][index].clone()).map_err(|_| {
            $crate::parse::fault!("item {index} of its `{}` is missing or damaged", $list)
        })
    }};
}
pub(super) use part;

/// An accessor's numbers, all of which are within the file.
pub(super) struct Numbers<'a> {
    pub(super) count: usize,
    bytes: &'a [u8],
    stride: usize,
    scalar: Scalar,
    /// What stands for 1, if they are normalized integers.
    unit: Option<f64>,
}

impl Numbers<'_> {
    pub(super) fn get(&self, row: usize, component: usize) -> f64 {
        let at = row * self.stride + component * self.scalar.size();
        let stored = self.scalar.read(&self.bytes[at..], Endian::Little);
        self.unit.map_or(stored, |unit| (stored / unit).max(-1.0))
    }

    pub(super) fn row<const N: usize>(&self, row: usize) -> [f64; N] {
        std::array::from_fn(|component| self.get(row, component))
    }

    pub(super) fn vector(&self, row: usize) -> DVec3 {
        self.row(row).into()
    }
}

pub(super) fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

pub(super) fn index(value: &Value) -> usize {
    value.as_u64().map_or(usize::MAX, |index| index as usize)
}

/// The document and the binary chunk of a `.glb`. A `.gltf` is the document alone.
fn chunks(bytes: &[u8]) -> Result<[Cow<'_, [u8]>; 2]> {
    if !bytes.starts_with(b"glTF") {
        return Ok([bytes.into(), Cow::default()]);
    }
    let [version, length] = [4, 8].map(|at| bytes_at(bytes, at).map_or(0, u32::from_le_bytes));
    ensure!(version == 2, "it is glTF {version}; only 2 is read");
    let whole = bytes.get(..length as usize).filter(|_| length >= HEADER_BYTES);
    let glb = whole.and_then(|whole| Glb::from_slice(whole).ok());
    let glb = glb.ok_or_else(|| fault!("it is cut short, or its chunks are damaged"))?;
    Ok([glb.json, glb.bin.unwrap_or_default()])
}

impl<'a> Asset<'a> {
    pub(super) fn open(bytes: &'a [u8], job: &mut Reading<'_>) -> Result<Self> {
        let [json, mut binary] = chunks(bytes)?;
        let root: Value =
            serde_json::from_str(text::decode(&json).trim_end_matches(['\0', text::END_OF_FILE]))
                .map_err(|error| fault!("it is not glTF, or its JSON is damaged: {error}"))?;
        ensure!(!root["meshes"].is_object(), "it is glTF 1; only 2 is read");

        let used =
            root["extensionsUsed"].as_array().into_iter().flatten().filter_map(Value::as_str);
        if let Some(name) = used.into_iter().find(|name| UNREAD_EXTENSIONS.contains(name)) {
            return Err(fault!("it uses {name}, which is not read; export it without that"));
        }
        let buffers = items(&root["buffers"]).iter().map(|buffer| match buffer["uri"].as_str() {
            Some(uri) => buffers::load(uri, job).map(Cow::from),
            None => Ok(std::mem::take(&mut binary)),
        });
        Ok(Self { buffers: buffers.collect(), root })
    }

    /// The accessor `index`, whose rows must have at least `width` numbers.
    pub(super) fn numbers(&self, index: usize, width: usize) -> Result<Numbers<'_>> {
        let accessor: Accessor = part!(self, "accessors", index)?;
        let damaged =
            || fault!("its accessor {index} is damaged, or claims more than the file has");
        let (Some(view), None) = (accessor.buffer_view, &accessor.sparse) else {
            return Err(fault!("its accessor {index} is sparse; export it without such accessors"));
        };
        let view: buffer::View = part!(self, "bufferViews", view.value())?;
        let buffer = match self.buffers.get(view.buffer.value()).ok_or_else(damaged)? {
            Ok(buffer) => buffer,
            Err(Error::TooLarge { bytes, limit, hint, .. }) => {
                return Err(Error::too_large(*bytes, *limit, hint));
            }
            Err(cause) => return Err(fault!("{cause}")),
        };
        let (Valid(GenericComponentType(component)), Valid(kind)) =
            (accessor.component_type, accessor.type_)
        else {
            return Err(damaged());
        };
        let (scalar, unit) = match component {
            ComponentType::I8 => (Scalar::I8, i8::MAX.into()),
            ComponentType::U8 => (Scalar::U8, u8::MAX.into()),
            ComponentType::I16 => (Scalar::I16, i16::MAX.into()),
            ComponentType::U16 => (Scalar::U16, u16::MAX.into()),
            ComponentType::U32 => (Scalar::U32, u32::MAX.into()),
            ComponentType::F32 => (Scalar::F32, 1.0),
        };
        let (count, size) = (accessor.count.0 as usize, kind.multiplicity() * scalar.size());
        let stride = view.byte_stride.map_or(size, |stride| stride.0);
        let within = || {
            let start = view.byte_offset.unwrap_or_default().0 as usize;
            let viewed = buffer.get(start..)?.get(..view.byte_length.0 as usize)?;
            let bytes = viewed.get(accessor.byte_offset.unwrap_or_default().0 as usize..)?;
            let due = count.saturating_sub(1).checked_mul(stride)?.checked_add(size)?;
            let is_sound = stride >= size && kind.multiplicity() >= width;
            (is_sound && (count == 0 || due <= bytes.len())).then_some(bytes)
        };
        let unit = (accessor.normalized && scalar.is_integer()).then_some(unit);
        Ok(Numbers { count, bytes: within().ok_or_else(damaged)?, stride, scalar, unit })
    }
}
