//! The budgets by which the tables of a search compare defenses, and how they are written.

use std::collections::{BTreeMap, HashMap};

use itertools::{Itertools, chain};
use pipe_data::{Metric, Unit};

use crate::format::format_number;
use crate::frontier::{FrontierView, Verdict};
use crate::names::Names;

/// The highest value allowed of each cost.
pub type Budget = BTreeMap<String, f64>;

/// The most steps in which the default budgets rise.
const MAX_STEPS: f64 = 5.0;

/// The budgets of one table.
pub struct Budgets {
    /// Each budget, with the label of its rows.
    pub labelled: Vec<(Budget, String)>,
    /// What the labels mean, and how the setting within a budget was chosen.
    pub note: String,
}

impl Budgets {
    /// Takes the budgets that the manifest has `given`, or some round ones if it has none.
    pub fn new(view: &FrontierView, given: &[Budget], names: &Names) -> Self {
        let budgets = if given.is_empty() { default_budgets(view) } else { given.to_vec() };
        let metrics = view.frontier.kept().flat_map(|candidate| &candidate.metrics);
        let metrics: HashMap<&str, &Metric> =
            metrics.map(|metric| (metric.name.as_str(), metric)).collect();
        let heading_of = |cost: &str| match metrics.get(cost) {
            Some(metric) => names.metric(cost, &metric.label),
            None => names.heading(cost),
        };
        let limit_on = |cost: &str, budget: &Budget| match metrics.get(cost) {
            Some(metric) if metric.unit == Unit::Fraction => {
                format!("{}%", format_number(100.0 * budget[cost]))
            }
            _ => format_number(budget[cost]),
        };

        // If all budgets limit the same costs, the note names those and the labels need not.
        let common_costs =
            budgets.iter().map(|budget| budget.keys().collect_vec()).all_equal_value();
        let label_of = |budget: &Budget| match &common_costs {
            Ok(costs) => costs.iter().map(|cost| limit_on(cost, budget)).join(" / "),
            Err(_) => (budget.keys())
                .map(|cost| format!("{} {}", heading_of(cost), limit_on(cost, budget)))
                .join(", "),
        };
        let limited = match &common_costs {
            Ok(costs) => costs.iter().map(|cost| heading_of(cost).to_lowercase()).join(" / "),
            Err(_) => "costs that it names".to_owned(),
        };
        Self {
            labelled: budgets.iter().map(|budget| (budget.clone(), label_of(budget))).collect(),
            note: format!(
                "A budget is the upper limit on the {limited}. The best setting within it was \
                 chosen on the validation set."
            ),
        }
    }
}

/// Returns a few round budgets in equal steps, up to the dearest point of any frontier.
///
/// Each step gives a budget with the same limit on every cost, such as 100% of data and 100% of
/// time. No limit exceeds that of the search itself. Such budgets favour a defense that pays in
/// every cost over one that adds only data. So each step also gives a budget in which the costs
/// after the first have a tight limit, such as 100% of data and 10% of time. That limit is a fifth
/// of the smallest step.
fn default_budgets(view: &FrontierView) -> Vec<Budget> {
    let candidates = view.frontier.candidates.iter();
    let unbeaten = candidates.filter(|candidate| candidate.verdict == Verdict::Unbeaten);
    let dearest_in = |costs: &[&str]| {
        let points = unbeaten.clone().cartesian_product(costs);
        points.filter_map(|(candidate, cost)| candidate.value(cost)).fold(0.0, f64::max)
    };
    let dearest = dearest_in(&view.costs);
    if dearest <= 0.0 {
        return Vec::new();
    }
    let least_step = dearest / MAX_STEPS;
    let power = least_step.log10().floor() as i32;
    // Parsing gives the number nearest to the decimal, which multiplying would not.
    let tenths = |tenths: u32| format!("{tenths}e{}", power - 1).parse::<f64>().expect("a number");
    let step = [10, 25, 50].into_iter().find(|&step| tenths(step) >= least_step).unwrap_or(100);
    let steps = (1..=(dearest / tenths(step)).ceil() as u32).map(|index| tenths(index * step));

    let budget = |on_first: f64, on_others: f64| -> Budget {
        let limits = chain([on_first], std::iter::repeat(on_others));
        let within_search = |(&cost, limit): (&&str, f64)| {
            let of_search = view.frontier.limits.get(cost).copied().unwrap_or(f64::INFINITY);
            (cost.to_owned(), limit.min(of_search))
        };
        view.costs.iter().zip(limits).map(within_search).collect()
    };
    let tight_limit = tenths(step / 5);
    let mut budgets = Vec::new();
    if dearest_in(&view.costs[1..]) > tight_limit {
        budgets.extend(steps.clone().map(|limit| budget(limit, tight_limit)).dedup());
    }
    budgets.extend(steps.map(|limit| budget(limit, limit)));
    budgets
}
