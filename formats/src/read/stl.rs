//! STL, as text or binary.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use cuscratch_base::Result;

use crate::Geometry;
use crate::parse::{Endian, Polygons, Reading, Scalar, bytes_at, ensure, fault, text};

const COUNT_AT: usize = 80;
const FACETS_AT: usize = 84;
const FACET_BYTES: usize = 50;
/// A binary file has a zero byte by then, in its count or in its first facets.
const SAMPLE_BYTES: usize = 512;
/// A count from here up is no exporter's slip, and shows that the file is something else.
const ABSURD_COUNT: usize = 1_000_000_000;

pub(super) fn read(bytes: &[u8], job: &mut Reading<'_>) -> Result<Geometry> {
    let stated = bytes_at(bytes, COUNT_AT).map(|count| u32::from_le_bytes(count) as usize);
    let is_exact = stated.is_some_and(|count| FACETS_AT + FACET_BYTES * count == bytes.len());
    // A binary header may start with `solid` too.
    let start = text::decode(&bytes[..bytes.len().min(SAMPLE_BYTES)]).to_lowercase();
    let is_text = start.trim_start().starts_with("solid")
        && (!start.contains('\0') || start.contains("endsolid"));
    match stated {
        _ if is_text && !is_exact => read_text(&text::decode(bytes), job),
        Some(stated) => read_binary(&bytes[FACETS_AT..], stated, job),
        None => Err(fault!("it is cut short, or is not STL")),
    }
}

/// Whether each edge is run along as often one way as the other.
fn is_closed(facets: &[[u8; FACET_BYTES]]) -> bool {
    let hasher = BuildHasherDefault::<DefaultHasher>::default();
    let edges = facets.iter().flat_map(|facet| {
        let bits = |at: usize| (Scalar::F32.read(&facet[4 * at..], Endian::Little) + 0.0).to_bits();
        let [a, b, c] = [3, 6, 9].map(|at| [at, at + 1, at + 2].map(bits));
        [[a, b], [b, c], [c, a]]
    });
    let balances =
        edges.map(|[a, b]| hasher.hash_one([a, b]).wrapping_sub(hasher.hash_one([b, a])));
    balances.fold(0, u64::wrapping_add) == 0
}

fn read_binary(body: &[u8], stated: usize, job: &mut Reading<'_>) -> Result<Geometry> {
    let (facets, rest) = body.as_chunks::<FACET_BYTES>();
    let is_whole = rest.is_empty() && !facets.is_empty();
    ensure!(
        stated <= facets.len() || is_whole && stated < ABSURD_COUNT,
        "it is cut short, or is not STL: it claims {stated} triangles, and has room for {}",
        facets.len()
    );
    // Zeros after the stated facets are padding.
    let filled = facets.iter().rposition(|facet| *facet != [0; FACET_BYTES]).map_or(0, |at| at + 1);
    let count = if is_whole || stated == 0 { filled.max(stated).min(facets.len()) } else { stated };
    ensure!(u32::try_from(3 * count).is_ok(), "it has 2^32 vertices or more");
    // A file that was cut between two facets looks as one with too high a count does.
    ensure!(
        stated <= count || is_closed(&facets[..count]),
        "it is cut short, or its count is wrong: it claims {stated} triangles, and holds {count}"
    );
    if filled > count {
        job.leave_out_bytes(&body[count * FACET_BYTES..], FACET_BYTES)?;
    }

    let mut mesh = Geometry::default();
    job.reserve(&mut mesh.positions, 3 * count)?;
    job.reserve(&mut mesh.triangles, count)?;
    for (facet, first) in facets[..count].iter().zip((0..).step_by(3)) {
        let number = |at: usize| Scalar::F32.read(&facet[4 * at..], Endian::Little);
        // The normal comes first.
        mesh.positions.extend([3, 6, 9].map(|at| [at, at + 1, at + 2].map(number)));
        mesh.triangles.push([first, first + 1, first + 2]);
    }
    Ok(mesh)
}

fn read_text(text: &str, job: &mut Reading<'_>) -> Result<Geometry> {
    let (mut mesh, mut polygons) = (Geometry::default(), Polygons::default());
    let (mut corners, mut has_ended) = (0usize, false);
    for line in text::lines(text.trim_end_matches('\0'), 1) {
        let starts = |keyword: &str| {
            let mut letters = line.text.bytes().filter(|letter| !letter.is_ascii_whitespace());
            keyword.bytes().all(|wanted| letters.next().is_some_and(|l| l | 0x20 == wanted))
        };
        has_ended = starts("endsolid");
        if starts("vertex") {
            polygons.add(mesh.positions.len() as f64, job)?;
            job.push(&mut mesh.positions, line.point(&mut line.words().skip(1))?)?;
            corners += 1;
        } else if !["facet", "outerloop", "end", "solid", "color"].into_iter().any(starts) {
            return Err(line.fault(format!("{} is not STL", text::quoted(line.text))));
        } else if corners > 0 {
            ensure!(corners >= 3, "line {}: its facet has fewer than 3 vertices", line.number);
            polygons.end_face(job)?;
            corners = 0;
        }
    }
    ensure!(has_ended, "it is cut short: its last line is not `endsolid`");
    polygons.cut(mesh, job)
}
