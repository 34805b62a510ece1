//! The header of a PLY file.

use cuscratch_base::Result;

use crate::parse::text::{self, Line};
use crate::parse::{Endian, MOST_COLUMNS, Scalar, ensure, fault};

pub(super) struct Header<'a> {
    /// `None` for text.
    pub(super) endian: Option<Endian>,
    pub(super) elements: Vec<Element>,
    pub(super) lines: usize,
    pub(super) body: &'a [u8],
}

pub(super) struct Element {
    pub(super) name: String,
    pub(super) count: usize,
    pub(super) properties: Vec<Property>,
}

/// A type that is unknown is `None`, which matters only in a binary file.
pub(super) struct Property {
    pub(super) name: String,
    pub(super) scalar: Option<Scalar>,
    /// For a list, the type of its length.
    pub(super) length: Option<Option<Scalar>>,
}

fn scalar(name: &str) -> Option<Scalar> {
    Some(match &*name.to_lowercase() {
        "char" | "int8" => Scalar::I8,
        "short" | "int16" => Scalar::I16,
        "int" | "int32" => Scalar::I32,
        "int64" => Scalar::I64,
        "uchar" | "uint8" | "bool" => Scalar::U8,
        "ushort" | "uint16" => Scalar::U16,
        "uint" | "uint32" => Scalar::U32,
        "uint64" => Scalar::U64,
        "half" | "float16" => Scalar::F16,
        "float" | "float32" => Scalar::F32,
        "double" | "float64" => Scalar::F64,
        _ => return None,
    })
}

impl Property {
    /// From the words after `property`. A name may be several of them.
    fn new<'a>(mut words: impl Iterator<Item = &'a str>) -> Option<Self> {
        let (length, kind) = match words.next()? {
            "list" => (Some(scalar(words.next()?)), words.next()?),
            kind => (None, kind),
        };
        Some(Self { name: Vec::from_iter(words).join(" "), scalar: scalar(kind), length })
    }
}

impl<'a> Header<'a> {
    /// A line that starts with no keyword is taken for a comment.
    pub(super) fn read(bytes: &'a [u8]) -> Result<Self> {
        let (mut format, mut elements, mut entries) = (None, Vec::<Element>::new(), 0);
        for ((text, body), number) in text::header_lines(bytes).zip(1..) {
            let line = Line { number, text: text.trim() };
            let misread = || line.fault(format!("{} is not PLY", text::quoted(line.text)));
            let mut words = line.words();
            match words.next().unwrap_or_default() {
                "format" if format.is_none() => {
                    format = Some(match words.next() {
                        Some("ascii") => None,
                        Some("binary_little_endian") => Some(Endian::Little),
                        Some("binary_big_endian") => Some(Endian::Big),
                        _ => return Err(misread()),
                    });
                }
                "element" => {
                    let name = words.next().ok_or_else(misread)?.to_lowercase();
                    let count = line.whole(words.next())?;
                    elements.push(Element { name, count, properties: Vec::new() });
                }
                "property" => {
                    let property = Property::new(words).ok_or_else(misread)?;
                    elements.last_mut().ok_or_else(misread)?.properties.push(property);
                }
                "end_header" => {
                    let endian = format.ok_or_else(|| fault!("its header has no `format`"))?;
                    return Ok(Self { endian, elements, lines: number, body });
                }
                _ => continue,
            }
            entries += 1;
            ensure!(entries <= MOST_COLUMNS, "its header has over {MOST_COLUMNS} entries");
        }
        Err(fault!("it is cut short: it has no `end_header`"))
    }
}
