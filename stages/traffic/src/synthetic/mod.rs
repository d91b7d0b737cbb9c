//! `traffic.synthetic`.

mod log_normal;
mod page;
mod visit;

use anyhow::Result;
use pipe_data::{Class, Facts, Random, Sample, Trace, Traces};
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
    /// How often each monitored site is visited.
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
    /// How much the objects differ between visits to one page. At 0, visits differ only in
    /// their circuits and timing.
    #[serde_inline_default(1.0)]
    #[schemars(range(min = 0, max = 10))]
    noise: f64,
    /// The chance that an object has another size than in the crawl with the same seed and no
    /// drift. Above 0, this is a later crawl of the same pages, with visits of its own.
    #[serde(default)]
    #[schemars(range(min = 0, max = 1), extend("x-added" = [0.0]))]
    drift: f64,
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
            if row < monitored {
                let (site, visit) = (row / self.per_site, row % self.per_site);
                let class = Some(site.to_string().into());
                Ok(self.visit(&format!("site {site}"), &format!("{site}-{visit}"), class))
            } else {
                let page = row - monitored;
                Ok(self.visit(&format!("page {page}"), &page.to_string(), None))
            }
        })
    }
}

impl Synthetic {
    /// Simulates one visit. `page_name` seeds what the page is like, and `trace_name` seeds what is
    /// particular to this visit.
    fn visit(&self, page_name: &str, trace_name: &str, class: Class) -> Trace {
        let page_rng = &mut self.random.rng::<Self>(page_name);
        let mut page = Page::new(self.objects, page_rng);
        let mut visit_name = trace_name.to_owned();
        if self.drift > 0.0 {
            page.drift(self.drift, page_rng);
            visit_name += &format!(" after {}", self.drift);
        }
        let cells = visit::load(&page, self.noise, &mut self.random.rng::<Self>(&visit_name));
        Trace {
            sample: Sample::of_trace(trace_name, class, &cells),
            cells,
            facts: Facts::default(),
        }
    }
}
