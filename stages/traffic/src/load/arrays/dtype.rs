//! NumPy's element types.

use std::str::FromStr;

use anyhow::{Context, Result, bail, ensure};

use crate::load::names::Word;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Dtype {
    /// As NumPy spells it: `i`, `u`, `f`, `S` or `U`.
    kind: char,
    /// In bytes.
    pub size: usize,
    is_big_endian: bool,
}

impl FromStr for Dtype {
    type Err = anyhow::Error;

    /// Reads a spelling such as `<f8`.
    fn from_str(text: &str) -> Result<Self> {
        let mut rest = text.trim_start_matches(['<', '>', '|', '=']).chars();
        let (kind, size) = match (rest.next(), rest.as_str().parse::<u16>().map(usize::from)) {
            (Some(kind @ ('i' | 'u')), Ok(size @ (1 | 2 | 4 | 8)))
            | (Some(kind @ 'f'), Ok(size @ (4 | 8)))
            | (Some(kind @ 'S'), Ok(size @ 1..)) => (kind, size),
            (Some('b'), Ok(1)) => ('u', 1),
            (Some('U'), Ok(length @ 1..)) => ('U', 4 * length),
            _ => bail!("expected integers, 32- or 64-bit floats or text, found the type {text:?}"),
        };
        Ok(Self { kind, size, is_big_endian: text.starts_with('>') })
    }
}

impl Dtype {
    pub const I8: Self = Self { kind: 'i', size: 1, is_big_endian: false };
    pub const F64: Self = Self { kind: 'f', size: 8, is_big_endian: false };

    pub fn is_text(self) -> bool {
        matches!(self.kind, 'S' | 'U')
    }

    #[inline(always)]
    fn little<const N: usize>(self, bytes: &[u8]) -> [u8; N] {
        let mut own = *bytes.first_chunk::<N>().expect("a whole element");
        if self.is_big_endian {
            own.reverse();
        }
        own
    }

    /// The element that `bytes` start with. Text is not a number.
    #[inline(always)]
    pub fn number(self, bytes: &[u8]) -> f64 {
        match (self.kind, self.size) {
            ('f', 8) => f64::from_le_bytes(self.little(bytes)),
            ('f', 4) => f32::from_le_bytes(self.little(bytes)).into(),
            ('i', 1) => (bytes[0] as i8).into(),
            ('i', 2) => i16::from_le_bytes(self.little(bytes)).into(),
            ('i', 4) => i32::from_le_bytes(self.little(bytes)).into(),
            ('i', 8) => i64::from_le_bytes(self.little(bytes)) as f64,
            ('u', 1) => bytes[0].into(),
            ('u', 2) => u16::from_le_bytes(self.little(bytes)).into(),
            ('u', 4) => u32::from_le_bytes(self.little(bytes)).into(),
            ('u', 8) => u64::from_le_bytes(self.little(bytes)) as f64,
            _ => f64::NAN,
        }
    }

    /// The elements that start so many bytes apart. The usual types each get a loop of their own.
    #[inline(always)]
    pub fn every(self, step: usize, bytes: &[u8]) -> Vec<f64> {
        const F32: Dtype = Dtype { size: 4, ..Dtype::F64 };
        let elements = bytes.chunks(step);
        match self {
            Self::I8 if step == 1 => bytes.iter().map(|byte| Self::I8.number(&[*byte])).collect(),
            Self::I8 => elements.map(|own| Self::I8.number(own)).collect(),
            F32 => elements.map(|own| F32.number(own)).collect(),
            Self::F64 => elements.map(|own| Self::F64.number(own)).collect(),
            _ => elements.map(|own| self.number(own)).collect(),
        }
    }

    /// The elements before the zeros that pad them.
    pub fn numbers(self, bytes: &[u8]) -> Vec<f64> {
        let blank = bytes.rchunks_exact(64).take_while(|block| *block == [0; 64]).count();
        let used = &bytes[..(bytes.len() - 64 * blank) / self.size * self.size];
        let mut numbers = self.every(self.size, used);
        numbers
            .truncate(numbers.iter().rposition(|&number| number != 0.0).map_or(0, |last| last + 1));
        numbers
    }

    /// One element as a label. -1 is the unmonitored pages'.
    pub fn label(self, bytes: &[u8]) -> Result<Option<Word>> {
        let text = match self.kind {
            'S' => String::from_utf8_lossy(bytes).into_owned(),
            'U' => {
                let codes = bytes.chunks_exact(4).map(|own| u32::from_le_bytes(self.little(own)));
                codes.map(char::from_u32).collect::<Option<_>>().context("a label is not text")?
            }
            _ => return number_label(self.number(bytes)),
        };
        text_label(text.trim_end_matches('\0'))
    }

    /// For each, the shortest decimal that would be stored as these seconds, so that a trace has the id
    /// that it has as text.
    pub fn nanoseconds(self, seconds: &[f64]) -> Result<Vec<i64>> {
        let is_time = |own: &f64| own.abs() < 9e9;
        if !seconds.iter().fold(true, |all, own| all & is_time(own)) {
            let found = seconds.iter().find(|own| !is_time(own)).expect("there is one");
            bail!("expected a time in seconds, found {found}");
        }
        Ok(nanoseconds(seconds, if self.size == 4 { f32::EPSILON.into() } else { f64::EPSILON }))
    }
}

/// Without branches or conversions, so that it runs as vector instructions.
#[multiversion::multiversion(targets("x86_64+avx512f+avx512dq", "x86_64+avx2+sse4.1"))]
fn nanoseconds(seconds: &[f64], epsilon: f64) -> Vec<i64> {
    // Adding this leaves a whole number in the lowest bits.
    const ROUND: f64 = 6_755_399_441_055_744.0;
    let integer = |whole: f64| (whole + ROUND).to_bits() as i64 - ROUND.to_bits() as i64;
    let nearest = |value: f64| (value + 0.5f64.copysign(value)).trunc();
    let doubt = |own: f64| f64::from_bits(own.to_bits() & 0x7ff << 52) * 0.5e9 * epsilon;

    let mut all = vec![0; seconds.len()];
    let is_doubted = seconds.iter().fold(false, |any, &own| any | (doubt(own) > 0.5));
    for (time, &own) in all.iter_mut().zip(seconds) {
        let (rest, doubt) = ((own - own.trunc()) * 1e9, doubt(own));
        let mut shortest = nearest(rest);
        if is_doubted {
            for unit in [1e1, 1e2, 1e3, 1e4, 1e5, 1e6] {
                let rounded = nearest(rest / unit) * unit;
                shortest = if (doubt > 0.5) & ((rounded - rest).abs() < doubt) {
                    rounded
                } else {
                    shortest
                };
            }
        }
        *time = integer(own.trunc()) * 1_000_000_000 + integer(shortest);
    }
    all
}

pub fn number_label(number: f64) -> Result<Option<Word>> {
    ensure!(
        number.fract() == 0.0 && number >= -1.0,
        "expected a whole number as its label, found {number}"
    );
    Ok((number >= 0.0).then_some(Word::Number(number as u64)))
}

pub fn text_label(text: &str) -> Result<Option<Word>> {
    ensure!(!text.is_empty(), "it has no label");
    Ok((text != "-1").then(|| text.into()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_float_stands_for_its_shortest_decimal() {
        let single: Dtype = "<f4".parse().unwrap();
        for (seconds, expected) in
            [(0.1f32, 100_000_000), (20.123, 20_123_000_000), (0.123_456_7, 123_456_700)]
        {
            assert_eq!(single.nanoseconds(&[seconds.into()]).unwrap(), [expected]);
        }
        let times = Dtype::F64.nanoseconds(&[1_400_000_000.123_456, 0.116_133_928_299, -2.5]);
        assert_eq!(times.unwrap(), [1_400_000_000_123_456_000, 116_133_928, -2_500_000_000]);
        assert!(Dtype::F64.nanoseconds(&[1.0, f64::NAN]).is_err());
    }
}
