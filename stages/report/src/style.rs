//! The keys of a `report` that say how its tables and figures look.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_inline_default::serde_inline_default;

use crate::names::Names;

/// How a report writes its names and numbers, and the paper that its files must fit.
#[serde_inline_default]
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct Style {
    /// The names to show, such as `{ mine = "Burst padding", accuracy = "Acc." }`. A key is a
    /// label, `"AXIS=LABEL"`, an axis, a metric or a stage. Published attacks and defenses are
    /// spelled as in their papers by default.
    #[serde(default)]
    #[schemars(extend("x-added" = [{}]))]
    pub names: Names,
    /// The decimal places of percentages and ratios in tables.
    #[serde_inline_default(1)]
    #[schemars(range(min = 0, max = 6), extend("x-added" = [1]))]
    pub digits: usize,
    /// What follows the mean over several seeds in a table, and what its whisker shows in a figure.
    #[serde_inline_default(Spread::StandardDeviation)]
    #[schemars(extend("x-added" = ["standard-deviation", "interval"]))]
    pub spread: Spread,
    /// Whether tables set the best value in bold, and those that cannot be told from it.
    #[serde_inline_default(true)]
    #[schemars(extend("x-added" = [true, false]))]
    pub bold: bool,
    /// The axis among whose labels the best value is found: the lowest success of the attack if it
    /// is an axis of defenses, and otherwise the highest. By default it is `attack`, or else the
    /// axis that goes across the table, or else the table's only axis of names.
    #[schemars(extend("x-added" = [null]))]
    pub best_of: Option<String>,
    /// The font of the figures.
    #[serde_inline_default(BuiltInFont::Serif)]
    #[schemars(extend("x-added" = ["serif", "sans"]))]
    pub font: BuiltInFont,
    /// The size of all text in the figures. Tables are laid out for a paper whose small text has
    /// this size.
    #[serde_inline_default(9.0)]
    #[schemars(range(min = 5, max = 14), extend("x-added" = [7.5, 9.0]))]
    pub font_size_pt: f64,
    /// The width of one column of the paper, which most figures fill.
    #[serde_inline_default(3.3)]
    #[schemars(range(min = 2.5, max = 20), extend("x-added" = [3.3]))]
    pub column_width_in: f64,
    /// The width of all columns of the paper together, for wide tables and figures.
    #[serde_inline_default(7.0)]
    #[schemars(range(min = 4.5, max = 20), extend("x-added" = [7.0]))]
    pub page_width_in: f64,
}

impl Default for Style {
    fn default() -> Self {
        serde_json::from_str("{}").expect("every key has a default")
    }
}

/// A measure of how much a value differs from seed to seed.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Spread {
    /// The sample standard deviation.
    StandardDeviation,
    /// Half the 95% confidence interval of the mean, by Student's t.
    Interval,
}

impl Spread {
    /// The words by which a caption calls what follows the ±.
    pub fn description(self) -> &'static str {
        match self {
            Self::StandardDeviation => "standard deviation",
            Self::Interval => "half the 95% confidence interval",
        }
    }

    /// The sentence by which a caption explains the points and whiskers of several seeds.
    pub fn whiskers_note(self) -> String {
        let whiskers = match self {
            Self::StandardDeviation => "one standard deviation",
            Self::Interval => "95% confidence intervals",
        };
        format!("Points are means over seeds, and whiskers show {whiskers}.")
    }
}

/// A font that is part of the program.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum BuiltInFont {
    /// Libertinus Serif, which matches ACM's and PoPETs' templates and is close to Times.
    Serif,
    /// DejaVu Sans.
    Sans,
}
