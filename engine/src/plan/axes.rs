//! Axes, and points on them.
//!
//! An *axis* is something that the experiment varies: a sweep, or the variants of a stage. Each of
//! its values has a *label*, and a *point* has one label on each of some axes.

use std::collections::HashMap;

use indexmap::{IndexMap, IndexSet};
use itertools::{EitherOrBoth, Itertools};

use crate::diagnostic::Span;
use crate::{Diagnostic, Diagnostics, Manifest, suggest};

/// The names that no axis may have. Result tables have these columns beside one for each axis.
const RESERVED_NAMES: [&str; 3] = ["stage", "metric", "value"];

/// A node's label on each of its axes, by the axis's name.
pub type Labels<'a> = IndexMap<&'a str, &'a str>;

/// Every axis of a manifest, with its labels in the order written.
#[derive(Debug, Default)]
pub(crate) struct Axes(IndexMap<String, IndexSet<String>>);

/// One label of one axis, as positions in [`Axes`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Coordinate {
    axis: usize,
    label: usize,
}

/// A label on each of some axes, sorted by axis. Points therefore sort as a table's rows would.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Point(Vec<Coordinate>);

impl Axes {
    /// Collects the axes of a manifest: those that variants make, and then the sweeps.
    pub fn of_manifest(manifest: &Manifest, diagnostics: &mut Diagnostics) -> Self {
        let mut axes = Self::default();
        for (name, stage) in &manifest.stages {
            if stage.variants.is_empty() {
                if let Some(axis) = &stage.axis {
                    let message = format!("`{name}` has an `axis` but no `each`");
                    diagnostics.add(axis.at.diagnostic(message));
                }
                continue;
            }
            if let Some(axis) = &stage.axis {
                diagnostics.report(axis.text("axis"));
            }
            diagnostics.report(axes.declare(
                stage.axis_name(name),
                stage.variants.keys(),
                &stage.at,
            ));
        }
        for (name, definition) in manifest.variables.iter() {
            if let Some(levels) = manifest.variables.levels(name) {
                diagnostics.report(axes.declare(name, levels.keys(), &definition.at));
            }
        }
        axes
    }

    /// Adds `labels` to the axis `name`. Axes of one name are one axis.
    ///
    /// A reserved name is a mistake, but is declared all the same, so that checking can go on.
    fn declare<'a>(
        &mut self,
        name: &str,
        labels: impl Iterator<Item = &'a String>,
        at: &Span,
    ) -> Result<(), Diagnostic> {
        self.0.entry(name.to_owned()).or_default().extend(labels.cloned());
        if RESERVED_NAMES.contains(&name) {
            let hint = "choose another name; a stage can name its axis with `axis = \"…\"`";
            let message = format!("an axis cannot be named `{name}`");
            return Err(at.diagnostic(message).hint(hint.to_owned()));
        }
        Ok(())
    }

    /// Looks up an axis and a label that the user has written `at` this place.
    pub fn find(&self, axis: &str, label: &str, at: &Span) -> Result<Coordinate, Diagnostic> {
        let (index, _, labels) = self.0.get_full(axis).ok_or_else(|| {
            let diagnostic = at.diagnostic(format!("unknown axis `{axis}`"));
            diagnostic.hint(suggest(axis, self.names()))
        })?;
        let label = labels.get_index_of(label).ok_or_else(|| {
            let diagnostic = at.diagnostic(format!("axis `{axis}` has no label `{label}`"));
            diagnostic.hint(suggest(label, labels))
        })?;
        Ok(Coordinate { axis: index, label })
    }

    /// Returns the point with these labels, which must have been declared.
    pub fn point(&self, labels: &Labels) -> Point {
        let coordinates = labels.iter().map(|(axis, label)| {
            let (axis, _, labels) = self.0.get_full(*axis).expect("a declared axis");
            let label = labels.get_index_of(*label).expect("a declared label");
            Coordinate { axis, label }
        });
        coordinates.collect()
    }

    /// Returns the names of a point's axes and labels.
    pub fn labels(&self, point: &Point) -> Labels<'_> {
        let named = point.0.iter().map(|coordinate| {
            let (axis, labels) = self.0.get_index(coordinate.axis).expect("a declared axis");
            (axis.as_str(), labels[coordinate.label].as_str())
        });
        named.collect()
    }

    /// Returns the part of `point` that is on the axes for which `is_wanted` holds.
    pub fn restrict(&self, point: &Point, is_wanted: impl Fn(&str) -> bool) -> Point {
        let mut coordinates = point.0.clone();
        coordinates.retain(|coordinate| is_wanted(&self.0.keys()[coordinate.axis]));
        Point(coordinates)
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(String::as_str)
    }
}

impl FromIterator<Coordinate> for Point {
    fn from_iter<I: IntoIterator<Item = Coordinate>>(coordinates: I) -> Self {
        Self(coordinates.into_iter().sorted().collect())
    }
}

impl Point {
    /// Returns the point with the labels of both, or `None` if they differ on an axis that they
    /// share.
    pub fn join(&self, other: &Self) -> Option<Self> {
        let merged = self.0.iter().merge_join_by(&other.0, |a, b| a.axis.cmp(&b.axis));
        let agreed = merged.map(|pair| match pair {
            EitherOrBoth::Both(a, b) => (a == b).then_some(*a),
            EitherOrBoth::Left(one) | EitherOrBoth::Right(one) => Some(*one),
        });
        agreed.collect::<Option<_>>().map(Self)
    }

    /// Whether this point has all the labels of `other`.
    pub fn contains(&self, other: &Self) -> bool {
        other.0.iter().all(|coordinate| self.0.contains(coordinate))
    }

    /// Whether this point has one of the `wanted` labels on each axis that both it and they have.
    pub fn is_among(&self, wanted: &[Coordinate]) -> bool {
        self.0.iter().all(|coordinate| {
            let is_restricted = wanted.iter().any(|other| other.axis == coordinate.axis);
            !is_restricted || wanted.contains(coordinate)
        })
    }

    /// Returns this point without the axes that `other` has.
    pub fn without(&self, other: &Self) -> Self {
        let kept = self.0.iter().filter(|coordinate| other.on(coordinate.axis).is_none());
        Self(kept.copied().collect())
    }

    /// This point's coordinate on `axis`, if it has that axis.
    fn on(&self, axis: usize) -> Option<Coordinate> {
        self.0.iter().find(|coordinate| coordinate.axis == axis).copied()
    }
}

/// Two points that agree on every axis that they share.
pub(crate) struct Match {
    /// The position of one point in the left list.
    pub left: usize,
    /// The position of the other in the right list.
    pub right: usize,
    /// The point with the labels of both.
    pub joined: Point,
}

/// Finds every pair of a `left` and a `right` point that [join](Point::join), in order.
///
/// Comparing all pairs would be too slow for a large sweep. So this is a hash join, as in a
/// database: the points are grouped by their labels on the axes that all of them have, and only
/// those in one group are compared.
pub(crate) fn matching_pairs<'a>(
    left: &'a [&Point],
    right: &'a [&Point],
) -> impl Iterator<Item = Match> + 'a {
    let common_axes = common_axes(&[left, right].concat());
    let group_of =
        move |point: &Point| common_axes.iter().map(|&axis| point.on(axis)).collect_vec();
    let right_groups: HashMap<_, Vec<usize>> =
        (0..right.len()).into_group_map_by(|&position| group_of(right[position]));
    left.iter().enumerate().flat_map(move |(left_position, point)| {
        let mut matches = Vec::new();
        for &right_position in right_groups.get(&group_of(point)).into_iter().flatten() {
            if let Some(joined) = point.join(right[right_position]) {
                matches.push(Match { left: left_position, right: right_position, joined });
            }
        }
        matches
    })
}

/// The axes that every one of `points` has.
fn common_axes(points: &[&Point]) -> Vec<usize> {
    let Some(first) = points.first() else { return Vec::new() };
    let axes = first.0.iter().map(|coordinate| coordinate.axis);
    axes.filter(|&axis| points.iter().all(|point| point.on(axis).is_some())).collect()
}
