//! A report's tables: the headline table, the manifest's custom tables, detail tables, and those
//! of a search.

mod arrange;
mod best;
mod budgets;
mod cells;
mod custom;
mod detail;
mod headline;
mod model;
mod search;
mod verdict;

pub use arrange::Ruler;
pub use best::ATTACK;
pub use budgets::Budget;
pub use cells::single_value_text;
pub use custom::CustomTable;
pub use detail::detail_table;
pub use headline::headline_table;
pub use model::{ResultRow, ResultTable};
pub use search::{budget_table, field_text, points_table, settings_table};
pub use verdict::verdict_table;
