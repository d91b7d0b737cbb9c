//! GTT23: an HDF5 table of circuits, each with room for 5,000 cells.

use anyhow::{Context, Result, bail, ensure};
use hdf5_reader::error::Error;
use hdf5_reader::{
    ByteOrder, Dataset, Datatype, FilterRegistry, Hdf5File, OpenOptions, StringSize,
};
use itertools::{Either, Itertools};
use pipe_data::{Cell, Direction};
use pipe_files::Member;

use super::arrays::{Dtype, MAX_MIB, MAX_ROWS};
use super::names::{Row, Word};
use super::raw::Raw;
use super::spool::Spool;

const BLOSC: u16 = 32001;

/// Where a circuit's fields are, in bytes.
struct Layout {
    size: usize,
    names: Vec<(usize, Datatype)>,
    length: (usize, Dtype),
    /// Where the cells start, the size of one, and how many there is room for.
    cells: [usize; 3],
    time: (usize, Dtype),
    direction: (usize, Dtype),
}

pub fn read(files: &[Member], spool: &mut Spool) -> Result<Vec<Row>> {
    let rows = files.iter().map(|file| read_file(file, spool).with_context(|| file.to_string()));
    rows.flatten_ok().collect()
}

fn read_file(file: &Member, spool: &mut Spool) -> Result<Vec<Row>> {
    let mut filters = FilterRegistry::new();
    filters.register(
        BLOSC,
        Box::new(|_, bytes, _| unblosc(bytes).map_err(|e| Error::FilterError(e.to_string()))),
    );
    let options = OpenOptions::default().with_filter_registry(filters).with_chunk_cache_bytes(0);
    let hdf5 = match file.path().filter(|_| file.is_plain()) {
        Some(path) => Hdf5File::open_with_options(path, options),
        None => Hdf5File::from_vec_with_options(file.read(MAX_MIB)?, options),
    };
    let circuits = hdf5?.dataset("/circuits").context("expected GTT23's `/circuits`")?;
    let layout = Layout::of(&circuits).context("`/circuits` does not have GTT23's fields")?;
    let &[count] = circuits.shape() else { bail!("expected one row for each circuit") };
    ensure!(count <= MAX_ROWS, "expected at most {MAX_ROWS} circuits");

    let chunks = match circuits.chunks() {
        Some(_) => Either::Left(
            circuits.iter_chunks()?.map_ok(|own| (own.offsets()[0], Either::Left(own))),
        ),
        None => Either::Right(
            [circuits.read_raw_bytes().map(|all| (0, Either::Right(all)))].into_iter(),
        ),
    };
    let (mut sites, mut numbers) = (Vec::new(), Vec::new());
    let records = chunks.map(|chunk| {
        let (first, chunk) = chunk?;
        let bytes = chunk.as_ref().either(|own| own.bytes(), Vec::as_slice);
        let records =
            (first..count).zip(bytes.chunks_exact(layout.size)).map(|(number, record)| {
                let site = layout.site(&circuits, record);
                sites.push(Some(site.as_deref().map_or(Word::Number(0), Word::from)));
                numbers.push(number);
                ((number, site.is_some(), layout.used(record).map(<[u8]>::to_vec)), layout.size)
            });
        Ok(records.collect_vec())
    });
    let slots = spool.extend(records.flatten_ok(), |(number, has_site, cells)| {
        let raw = cells.filter(|_| has_site).context("it has no domain, or `len` is out of range");
        raw.and_then(|cells| layout.parse(&cells))
            .with_context(|| format!("{file}, circuit {number}"))
    })?;
    ensure!(slots.len() as u64 == count, "it holds only {} of its {count} circuits", slots.len());
    let rows =
        sites.into_iter().zip(slots).map(|(site, slot)| Row { site, part: None, path: None, slot });
    Ok(numbers
        .into_iter()
        .zip(rows)
        .sorted_by_key(|(number, _)| *number)
        .map(|(_, row)| row)
        .collect())
}

#[expect(unsafe_code, reason = "the safe wrappers of c-blosc need libclang to build")]
fn unblosc(packed: &[u8]) -> Result<Vec<u8>> {
    let (source, mut size) = (packed.as_ptr().cast(), 0);
    // SAFETY: it reads no further than the length that it is given.
    let fault = unsafe { blosc_src::blosc_cbuffer_validate(source, packed.len(), &mut size) };
    ensure!(fault == 0 && size <= 1 << 30, "a chunk is damaged, or over 1 GiB");
    let mut bytes = vec![0_u8; size];
    // SAFETY: c-blosc documents a validated buffer as safe to decompress, and `bytes` has `size` bytes.
    let made =
        unsafe { blosc_src::blosc_decompress_ctx(source, bytes.as_mut_ptr().cast(), size, 1) };
    ensure!(usize::try_from(made) == Ok(size), "a chunk is damaged");
    Ok(bytes)
}

fn field<'a>(compound: &'a Datatype, name: &str) -> Option<(usize, &'a Datatype)> {
    let Datatype::Compound { fields, .. } = compound else { return None };
    fields.iter().find(|own| own.name == name).map(|own| (own.byte_offset as usize, &own.datatype))
}

fn number(compound: &Datatype, name: &str, room: usize) -> Option<(usize, Dtype)> {
    let (offset, datatype) = field(compound, name)?;
    let (kind, size, order) =
        match if let Datatype::Enum { base, .. } = datatype { base } else { datatype } {
            Datatype::FixedPoint { size, signed, byte_order } => {
                (if *signed { 'i' } else { 'u' }, size, byte_order)
            }
            Datatype::FloatingPoint { size, byte_order } => ('f', size, byte_order),
            _ => return None,
        };
    let order = if *order == ByteOrder::BigEndian { '>' } else { '<' };
    let dtype = format!("{order}{kind}{size}").parse::<Dtype>().ok()?;
    (offset + dtype.size <= room).then_some((offset, dtype))
}

impl Layout {
    fn of(circuits: &Dataset) -> Option<Self> {
        let (circuit, size) = (circuits.dtype(), circuits.raw_element_size().ok()?);
        let (start, Datatype::Array { base: cell, dims }) = field(circuit, "cells")? else {
            return None;
        };
        let (&Datatype::Compound { size: each, .. }, &[room]) = (&**cell, &dims[..]) else {
            return None;
        };
        let (each, room) = (each as usize, room as usize);
        let names =
            ["shortest_private_suffix", "domain"].iter().filter_map(|name| field(circuit, name));
        (each.checked_mul(room)?.checked_add(start)? <= size).then_some(Self {
            size,
            names: names.map(|(offset, datatype)| (offset, datatype.clone())).collect(),
            length: number(circuit, "len", size)?,
            cells: [start, each, room],
            time: number(cell, "time", each)?,
            direction: number(cell, "direction", each)?,
        })
    }

    /// The suffix, or else the domain.
    fn site(&self, circuits: &Dataset, record: &[u8]) -> Option<String> {
        self.names.iter().find_map(|(offset, datatype)| {
            let field = |size: usize| record.get(*offset..)?.get(..size);
            let bytes = match datatype {
                Datatype::String { size: StringSize::Fixed(size), .. } => {
                    field(*size as usize)?.to_vec()
                }
                _ => circuits
                    .resolve_vlen_reference_bytes(field(circuits.vlen_reference_size())?, 1)
                    .ok()?,
            };
            Some(String::from_utf8_lossy(&bytes).trim_end_matches('\0').to_owned())
                .filter(|own| !own.is_empty())
        })
    }

    /// The bytes of the cells that count.
    fn used<'a>(&self, record: &'a [u8]) -> Option<&'a [u8]> {
        let [start, each, room] = self.cells;
        let length = self.length.1.number(&record[self.length.0..]);
        (0.0..=room as f64).contains(&length).then(|| &record[start..][..length as usize * each])
    }

    fn parse(&self, cells: &[u8]) -> Result<Raw> {
        let ([_, each, room], mut raw) = (self.cells, Raw::default());
        let [times, signs] = [self.time, self.direction]
            .map(|(offset, dtype)| dtype.every(each, cells.get(offset..).unwrap_or_default()));
        if let Some(sign) = signs.iter().find(|sign| sign.abs() != 1.0) {
            bail!("expected a direction of 1 or -1, found {sign}");
        }
        let cells = self.time.1.nanoseconds(&times)?.into_iter().zip(signs);
        raw.cells =
            cells.map(|(time, sign)| Cell::real(time, Direction::of_sign(sign > 0.0))).collect();
        raw.facts.cut = raw.cells.len() == room;
        raw.finish()
    }
}
