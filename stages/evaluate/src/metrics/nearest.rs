//! Each row's nearest neighbours, exactly and with all their ties: under a defense many rows are equal.

use indexmap::IndexMap;
use itertools::{Itertools, izip};
use pipe_data::Features;
use rayon::prelude::*;

/// The columns between two looks at whether a row is too far already.
const STRIDE: usize = 16;

/// Some equal rows.
struct Point<'a> {
    values: &'a [f32],
    columns: Option<&'a [u32]>,
    norm: f64,
    /// Each row's class, and its position among those asked about.
    rows: Vec<(usize, usize)>,
}

/// For each of these rows with its class, the share of its nearest others that are of another class.
pub fn misses(features: &Features, rows: &[(usize, usize)]) -> Vec<f64> {
    let mut points = IndexMap::<_, Point, rustc_hash::FxBuildHasher>::default();
    for (position, &(row, class)) in rows.iter().enumerate() {
        let (values, columns) = (features.row(row), features.columns(row));
        let point = points.entry((bytemuck::cast_slice::<_, u32>(values), columns));
        let new = || Point {
            values,
            columns,
            norm: squared(&[], values, f64::MAX).sqrt(),
            rows: Vec::new(),
        };
        point.or_insert_with(new).rows.push((class, position));
    }
    let points = points.into_values().sorted_by(|a, b| a.norm.total_cmp(&b.norm)).collect_vec();
    let found = points.par_iter().enumerate().flat_map_iter(|(place, point)| {
        let is_alone = point.rows.len() == 1;
        let nearest = if is_alone { nearest(&points, place) } else { vec![point] };
        let classes = nearest.iter().flat_map(|own| &own.rows).counts_by(|&(class, _)| class);
        let all = classes.values().sum::<usize>();
        point.rows.iter().map(move |(class, position)| {
            let wrong = all - classes.get(class).unwrap_or(&0);
            (*position, wrong as f64 / (all - usize::from(!is_alone)) as f64)
        })
    });
    let mut misses = vec![0.0; rows.len()];
    found.collect::<Vec<_>>().into_iter().for_each(|(position, miss)| misses[position] = miss);
    misses
}

/// Looks outwards in order of norm, since two points are at least as far apart as their norms.
#[multiversion::multiversion(targets("x86_64+avx2"))]
fn nearest<'a, 'f>(points: &'a [Point<'f>], place: usize) -> Vec<&'a Point<'f>> {
    let (own, mut least, mut nearest) = (&points[place], f64::INFINITY, Vec::new());
    let (mut below, mut above) = (&points[..place], &points[place + 1..]);
    loop {
        let gaps = [below.last(), above.first()]
            .map(|next| next.map_or(f64::MAX, |next| (next.norm - own.norm).abs()));
        let next = if gaps[0] < gaps[1] { below.split_off_last() } else { above.split_off_first() };
        // With room for the norms' rounding.
        let gap = (gaps[0].min(gaps[1]) - 1e-9 * own.norm).max(0.0);
        let Some(other) = next.filter(|_| gap * gap <= least) else { return nearest };
        let distance = match own.columns.zip(other.columns) {
            Some((ours, theirs)) => {
                let pairs = izip!(ours, own.values)
                    .merge_join_by(izip!(theirs, other.values), |a, b| a.0.cmp(b.0));
                let pairs = pairs.map(|pair| pair.map_any(|a| *a.1, |b| *b.1).or(0.0, 0.0));
                pairs.map(|(a, b)| (f64::from(a) - f64::from(b)).powi(2)).sum()
            }
            None => squared(own.values, other.values, least),
        };
        if distance < least {
            least = distance;
            nearest.clear();
        }
        nearest.extend((distance == least).then_some(other));
    }
}

/// The squared distance of two rows that go on with zeros, or anything above `limit` if it is.
#[inline(always)]
fn squared(a: &[f32], b: &[f32], limit: f64) -> f64 {
    let (short, long) = if a.len() < b.len() { (a, b) } else { (b, a) };
    let (whole, mut sum) = (short.as_chunks::<STRIDE>().0, 0.0);
    for (a, b) in izip!(whole, long.as_chunks::<STRIDE>().0) {
        let mut lanes = [0.0; 4];
        for column in 0..STRIDE {
            lanes[column % 4] += (f64::from(a[column]) - f64::from(b[column])).powi(2);
        }
        sum += (lanes[0] + lanes[2]) + (lanes[1] + lanes[3]);
        if sum > limit {
            return sum;
        }
    }
    let done = whole.len() * STRIDE;
    let rest = izip!(short[done..].iter().chain(std::iter::repeat(&0.0)), &long[done..]);
    rest.fold(sum, |sum, (&a, &b)| sum + (f64::from(a) - f64::from(b)).powi(2))
}
