//! DeepSE-WF's two estimators, which compare each *query* with *references* in an embedding.

use std::collections::HashMap;
use std::f64::consts::LN_2;

use itertools::{Itertools, izip};
use ndarray::linalg::general_mat_mul;
use ndarray::{Array1, Array2, Axis};
use rayon::prelude::*;
use statrs::function::gamma::digamma;

/// The number of queries whose distances to all references are held at once, by each thread.
const QUERIES_AT_ONCE: usize = 256;

/// One visit, as the network embeds it.
#[derive(Clone, Copy)]
pub struct Embedded<'a> {
    pub values: &'a [f32],
    pub site: usize,
    /// A query is not compared with the references of its own group, such as itself.
    pub group: u32,
}

/// The two estimates, or what one query adds to their means.
#[derive(Debug)]
pub struct Estimates {
    /// The error of the nearest neighbour.
    pub error: f64,
    /// The mutual information between the embedding and the site, by Ross's estimator (2014).
    pub bits: f64,
}

/// A site with a query that has too few references of that site.
#[derive(Debug)]
pub struct TooFewReferences {
    pub site: usize,
    pub references: usize,
}

/// Estimates from each query's `k` nearest references of its own site. The `references` must be in
/// order of their sites.
pub fn estimate(
    queries: &[Embedded],
    references: &[Embedded],
    k: usize,
) -> Result<Estimates, TooFewReferences> {
    // Distances are had from products, which lose precision far from the origin.
    let mut reference_matrix = matrix_of(references, queries[0].values.len());
    let no_references = TooFewReferences { site: queries[0].site, references: 0 };
    let centre = reference_matrix.mean_axis(Axis(0)).ok_or(no_references)?;
    reference_matrix -= &centre;
    let half_norms: Array1<f32> = reference_matrix.map_axis(Axis(1), |row| row.dot(&row) / 2.0);
    let by_group: HashMap<u32, Vec<usize>> =
        references.iter().map(|reference| reference.group).zip(0..).into_group_map();

    let of_block = |block: &[Embedded]| {
        let query_matrix = matrix_of(block, centre.len()) - &centre;
        // `dot` would return the products in column order for an embedding of one value.
        let mut products = Array2::zeros((block.len(), references.len()));
        general_mat_mul(1.0, &query_matrix, &reference_matrix.t(), 0.0, &mut products);
        let of_query = izip!(block, products.rows_mut()).map(|(query, mut distances)| {
            // This is half the squared distance, less a term that is the same for all references.
            distances.zip_mut_with(&half_norms, |product, norm| *product = norm - *product);
            let distances = distances.as_slice_mut().expect("the matrix is in row order");
            let relatives = by_group.get(&query.group).map_or(&[][..], Vec::as_slice);
            for &relative in relatives {
                distances[relative] = f32::INFINITY;
            }
            let start = references.partition_point(|other| other.site < query.site);
            let end = references.partition_point(|other| other.site <= query.site);
            let found = compare(distances, &distances[start..end], k);
            found.map_err(|references| TooFewReferences { site: query.site, references })
        });
        of_query.collect_vec()
    };
    let of_queries: Vec<_> = queries.par_chunks(QUERIES_AT_ONCE).flat_map_iter(of_block).collect();

    let mut means = Estimates { error: 0.0, bits: 0.0 };
    for of_query in of_queries {
        let Estimates { error, bits } = of_query?;
        means.error += error / queries.len() as f64;
        means.bits += bits / queries.len() as f64;
    }
    Ok(means)
}

fn matrix_of(rows: &[Embedded], width: usize) -> Array2<f32> {
    let values = rows.iter().map(|row| row.values).collect_vec().concat();
    Array2::from_shape_vec((rows.len(), width), values).expect("a network has one width")
}

/// What one query adds to the estimates, given its distances to `all` references and to those
/// `of_site`. An infinite distance marks a reference that is left out. Fails with the number of the
/// site's references if that is below `k`.
#[multiversion::multiversion(targets("x86_64+avx2"))]
fn compare(all: &[f32], of_site: &[f32], k: usize) -> Result<Estimates, usize> {
    let site_references = count_within(of_site, f32::MAX);
    if site_references < k as f64 {
        return Err(site_references as usize);
    }
    let mut ordered = of_site.to_vec();
    let (_, &mut radius, _) = ordered.select_nth_unstable_by(k - 1, f32::total_cmp);
    // The authors' code has k here. But under a defense many traces are equal, and it would count
    // those of the query's own site that tie with the k-th as if they were of other sites.
    let own_neighbours = count_within(of_site, radius);
    let nats = digamma(count_within(all, f32::MAX)) - digamma(site_references)
        + digamma(own_neighbours)
        - digamma(count_within(all, radius));

    // References that tie for the nearest share the decision.
    let nearest = all.iter().fold(f32::INFINITY, |nearest, &distance| nearest.min(distance));
    let error = 1.0 - count_within(of_site, nearest) / count_within(all, nearest);
    Ok(Estimates { error, bits: nats / LN_2 })
}

#[inline(always)]
fn count_within(distances: &[f32], radius: f32) -> f64 {
    distances.iter().map(|&distance| u32::from(distance <= radius)).sum::<u32>().into()
}

#[cfg(test)]
mod tests {
    use pipe_data::{Rng, normal};
    use rand::SeedableRng;

    use super::*;
    use crate::bayes_bound::error_bound;

    /// Points on a line, with `per_site` of each site in turn, each in a group of its own.
    fn on_a_line(values: &[f32], per_site: usize, first_group: u32) -> Vec<Embedded<'_>> {
        let points = izip!(0.., first_group.., values.chunks(1));
        points
            .map(|(index, group, values)| Embedded { values, site: index / per_site, group })
            .collect()
    }

    /// The expected values are from the authors' code.
    #[test]
    fn three_sites_on_a_line_give_the_authors_estimates() {
        let references = on_a_line(&[0.0, 1.0, 2.0, 4.0, 5.0, 9.0, 8.0, 11.0, 12.0], 3, 0);
        let queries = on_a_line(&[0.4, 3.4, 6.2, 4.4, 7.2, 5.6, 9.4, 10.4, 13.0], 3, 100);
        let Estimates { error, bits } = estimate(&queries, &references, 2).unwrap();
        assert!((error - 4.0 / 9.0).abs() < 1e-9, "{error}");
        assert!((error_bound(error, 3) - 0.281766).abs() < 1e-6);
        assert!((bits - 1.150530).abs() < 1e-6, "{bits}");
    }

    #[test]
    fn sites_whose_visits_coincide_leak_as_much_as_those_whose_visits_differ() {
        let bits_at = |spread: f32| {
            let values =
                (0..1000).map(|n| (n / 10) as f32 + spread * (n % 10) as f32).collect_vec();
            let points = on_a_line(&values, 10, 0);
            estimate(&points, &points, 5).unwrap().bits
        };
        assert!(bits_at(0.0) > 100f64.log2() && (bits_at(0.0) - bits_at(0.03)).abs() < 1e-9);
    }

    #[test]
    fn a_query_is_not_its_own_neighbour() {
        let points = on_a_line(&[0.0, 10.0, 1.0, 11.0], 2, 0);
        assert_eq!(estimate(&points, &points, 1).unwrap().error, 1.0);
        assert_eq!(estimate(&points, &points, 2).unwrap_err().references, 1);
    }

    /// Two unit normal distributions whose means are 2 apart leak 0.486 bits.
    #[test]
    fn many_samples_give_a_known_leakage() {
        let rng = &mut Rng::seed_from_u64(1);
        let values = (0..4000).map(|n| normal(rng, f64::from(n / 2000) * 2.0, 1.0) as f32);
        let values = values.collect_vec();
        let points = on_a_line(&values, 2000, 0);
        let bits = estimate(&points, &points, 5).unwrap().bits;
        assert!((bits - 0.486).abs() < 0.03, "{bits}");
    }
}
