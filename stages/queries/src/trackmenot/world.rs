//! One user's queries among the decoys of an instance.

use anyhow::{Result, ensure};
use itertools::Itertools;
use pipe_data::{DECOY, Query, REAL, Sample, User};

use super::decoys::Generator;
use super::instance::{Instance, Settings};
use super::pages::Engine;
use super::{TrackMeNot, Version, list};

/// What all instances share.
pub struct World<'a> {
    pub stage: &'a TrackMeNot,
    pub seeds: Vec<String>,
    pub headlines: Vec<String>,
    pub engine: Engine<'a>,
}

pub struct Run {
    pub rows: Vec<(Sample, Query)>,
    pub pages: [usize; 2],
}

impl World<'_> {
    /// One user's `real` queries with the decoys of an instance that has this period and duration.
    pub fn simulate(
        &self,
        user: &User,
        position: usize,
        [period_s, days]: [f64; 2],
        mut real: Vec<(Sample, Query)>,
    ) -> Result<Run> {
        let TrackMeNot { start, version, tab_mode, phrases, .. } = *self.stage;
        let mut rng = self.stage.random.rng::<TrackMeNot>(&format!(
            "{} {}",
            user.name,
            user.cohort.is_some()
        ));
        let classic = version == Version::Classic;
        let pools = match version {
            Version::Classic => {
                vec![list::classic(&self.seeds, &self.headlines, phrases, &mut rng)]
            }
            Version::Modern => {
                [list::modern(&self.seeds, &self.headlines, phrases), vec![Vec::new()]].concat()
            }
        };
        ensure!(!pools[0].is_empty(), "TrackMeNot admits nothing of the seed list or the feed");
        let lowered = if classic || tab_mode { 0.9 } else { 1.0 };
        let settings = Settings {
            period_ms: period_s * 1000.0,
            response_ms: self.stage.response_s * 1000.0,
            bursts: self.stage.bursts,
            learns_from_decoys: classic || tab_mode,
            learns_from_user: self.stage.learn_from_user,
        };
        let mut instance = Instance::new(
            settings,
            Generator { version, lowered, pools, pending: Vec::new() },
            &self.engine,
            rng,
        );
        let searches = real
            .iter()
            .map(|(_, query)| (query.time, query.text.as_str()))
            .filter(|(time, _)| *time >= start);
        let decoys = instance.run([start, start.after_days(days)], &searches.collect_vec());

        let first = real.len();
        let decoys = decoys.into_iter().enumerate().map(|(number, (time, text, decoy))| {
            Query { user: position as u32, time, text, decoy: Some(decoy) }.identify(
                &user.name,
                first + number,
                DECOY,
            )
        });
        real.iter_mut().for_each(|(sample, _)| sample.class = Some(REAL.into()));
        Ok(Run {
            rows: real.into_iter().merge_by(decoys, |a, b| a.1.time <= b.1.time).collect(),
            pages: instance.pages,
        })
    }
}
