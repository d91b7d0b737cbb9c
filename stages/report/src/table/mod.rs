//! A report's tables: the headline table, the manifest's custom tables, detail tables, and those
//! of a search.

mod custom;
mod detail;
mod headline;
mod model;
mod search;

pub use custom::CustomTable;
pub use detail::detail_table;
pub use headline::headline_table;
pub use model::{ColumnHeading, ResultRow, ResultTable};
pub use search::{Budget, budget_table, field_text, search_headline, settings_table};
