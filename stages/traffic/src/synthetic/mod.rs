//! `traffic.synthetic`.

mod page;
mod visit;

use anyhow::Result;
use pipe_data::{Facts, Random, Rng, Sample, Trace, Traces, normal};
use pipe_engine::{Job, Stage};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_inline_default::serde_inline_default;

use page::Page;

/// Simulates a crawl over Tor, to try a pipeline without data. Results on it say nothing of real
/// traffic, and reports mark them as synthetic.
#[serde_inline_default]
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Synthetic {
    /// How many monitored sites there are.
    #[serde_inline_default(100)]
    #[schemars(range(min = 1, max = 100_000))]
    sites: usize,
    /// How often each is visited.
    #[serde_inline_default(90)]
    #[schemars(range(min = 1, max = 100_000))]
    per_site: usize,
    /// How many other pages are visited, once each.
    #[serde_inline_default(0)]
    #[schemars(range(max = 10_000_000))]
    unmonitored: usize,
    /// The median number of objects on a page. Each takes about 40 cells.
    #[serde_inline_default(30)]
    #[schemars(range(min = 1, max = 1000))]
    objects: usize,
    /// How much the objects differ between visits to one page. At 0 only the circuit does.
    #[serde_inline_default(1.0)]
    #[schemars(range(min = 0, max = 10))]
    noise: f64,
    #[serde(flatten)]
    random: Random,
}

impl Stage for Synthetic {
    const KIND: &str = "traffic.synthetic";
    type Output = Traces;

    fn run(&self, job: &Job) -> Result<()> {
        let monitored = self.sites * self.per_site;
        job.stat("traces", monitored + self.unmonitored);
        Traces::write(job, true, monitored + self.unmonitored, |row| {
            let (site, visit) = (row / self.per_site, row % self.per_site);
            let (name, page, class) = match row.checked_sub(monitored) {
                None => (
                    format!("{site}-{visit}"),
                    format!("site {site}"),
                    Some(site.to_string().into()),
                ),
                Some(page) => (page.to_string(), format!("page {page}"), None),
            };
            let page = Page::new(self.objects, &mut self.random.rng::<Self>(&page));
            let cells = visit::load(&page, self.noise, &mut self.random.rng::<Self>(&name));
            Ok(Trace {
                sample: Sample::of_trace(&name, class, &cells),
                cells,
                facts: Facts::default(),
            })
        })
    }
}

/// A positive draw whose logarithm is normal, as sizes and delays on the web roughly are.
fn log_normal(rng: &mut Rng, median: f64, spread: f64) -> f64 {
    median * libm::exp(normal(rng, 0.0, spread))
}
