//! Groups sites into anonymity sets.

use std::cmp::Reverse;

use super::matrix::SuperMatrix;

/// Sites that are all defended by one pattern.
pub struct AnonymitySet {
    /// The sites' positions, in the order in which they joined.
    pub sites: Vec<usize>,
    /// The super-matrix of all their traces.
    pub matrix: SuperMatrix,
}

impl AnonymitySet {
    fn add(&mut self, site: usize, matrix: &SuperMatrix) {
        self.sites.push(site);
        self.matrix.cover(matrix);
    }
}

/// Groups the sites that have these super-matrices into sets of at least `set_size`, or into one
/// set if there are too few.
///
/// The first set starts with `first_site`, and each later one with the free site that is farthest
/// from any earlier set. A set takes the nearest free site until it is full. The sites that are too
/// few for another set join the nearest. Ties go to the lowest position.
pub fn anonymity_sets(
    sites: &[SuperMatrix],
    set_size: usize,
    first_site: usize,
) -> Vec<AnonymitySet> {
    let mut free = Vec::from_iter(0..sites.len());
    // For each free site, the squared distance to the set that is farthest from it.
    let mut remoteness = vec![0; sites.len()];
    let mut sets = Vec::new();
    let mut founder = Some(first_site);
    while let Some(first) = founder {
        free.retain(|&site| site != first);
        let mut set = AnonymitySet { sites: vec![first], matrix: sites[first].clone() };
        while set.sites.len() < set_size {
            let distance = |&site: &usize| sites[site].squared_distance(&set.matrix);
            let Some(nearest) = free.iter().copied().min_by_key(distance) else { break };
            free.retain(|&site| site != nearest);
            set.add(nearest, &sites[nearest]);
        }
        for &site in &free {
            remoteness[site] = sites[site].squared_distance(&set.matrix).max(remoteness[site]);
        }
        sets.push(set);
        let farthest = free.iter().copied().min_by_key(|&site| Reverse(remoteness[site]));
        founder = farthest.filter(|_| free.len() >= set_size);
    }

    for site in free {
        let nearest = sets.iter_mut().min_by_key(|set| set.matrix.squared_distance(&sites[site]));
        nearest.expect("there is a first set").add(site, &sites[site]);
    }
    // A slot in which no training trace had a cell must still be able to send one.
    for cells in sets.iter_mut().flat_map(|set| &mut set.matrix.0) {
        *cells = (*cells).max(1);
    }
    sets
}

#[cfg(test)]
mod tests {
    use itertools::Itertools;
    use proptest::prelude::*;

    use super::*;
    use crate::notation::seeded;

    #[test]
    fn sets_grow_by_the_nearest_start_from_the_farthest_and_share_the_rest() {
        let sites = [[5, 0], [9, 9], [4, 0], [0, 30], [6, 0], [0, 20], [8, 8]];
        let sets = anonymity_sets(&sites.map(|cells| SuperMatrix(cells.into())), 2, 0);
        // Sites 2 and 4 are equally near to site 0. Site 4 is then the farthest from the second
        // set, although it is next to the first. Site 1 is left over.
        let members = sets.iter().map(|set| set.sites.clone()).collect_vec();
        assert_eq!(members, [vec![0, 2], vec![3, 5], vec![4, 6, 1]]);
        let matrices = sets.iter().map(|set| set.matrix.0.clone()).collect_vec();
        assert_eq!(matrices, [[5, 1], [1, 30], [9, 9]]);
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn every_site_is_in_one_full_set(
            sites in prop::collection::vec(prop::collection::vec(0..4u32, 3), 1..20),
            set_size in 1..8usize,
        ) {
            let sites = sites.into_iter().map(SuperMatrix).collect_vec();
            let sets = anonymity_sets(&sites, set_size, sites.len() / 2);
            let members = sets.iter().flat_map(|set| set.sites.clone()).sorted();
            prop_assert!(members.eq(0..sites.len()));
            prop_assert_eq!(sets.len(), (sites.len() / set_size).max(1));
            prop_assert!(sets.iter().all(|set| set.sites.len() >= set_size.min(sites.len())));
        }
    }
}
