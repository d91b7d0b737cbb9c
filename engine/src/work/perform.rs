//! Runs one node's stage, and puts its output into the cache.

use std::collections::VecDeque;
use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Context, Result};
use itertools::Itertools;
use parking_lot::Mutex;
use pipe_cache::{Claim, Record};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::details::{Details, FailedAttempt, Messages};
use super::identity::Identity;
use crate::reads::{DeclaredReads, Reads, Recorder};
use crate::{Debugging, Digest, Event, FailedSample, Job, Registry, Store, machine};

/// How many of a stage's last lines its record keeps.
const LOG_LINES: usize = 500;

/// How many earlier results of one key are remembered, for when an edit to a script is undone.
const MAX_VARIANTS: usize = 32;

/// All that is needed to compute one node, without its plan. It can be sent to another machine.
#[derive(Serialize, Deserialize)]
pub(crate) struct Work {
    pub identity: Identity,
    /// The stage's parameters, with each edge replaced by the folder of its input's output.
    pub params: Value,
    /// Each input's folder, with the name of its type.
    pub inputs: Vec<(PathBuf, String)>,
    /// The folder of the manifest that defines the stage.
    pub folder: PathBuf,
    /// What the manifest says that the user's program reads, if the stage runs one.
    pub declared: Option<DeclaredReads>,
}

/// What a stage has reported so far that its record keeps.
#[derive(Default)]
struct Transcript {
    messages: Messages,
    log: VecDeque<String>,
}

impl Transcript {
    fn add(&mut self, event: Event) {
        match event {
            Event::Stat(name, value) => {
                self.messages.stats.insert(name, value);
            }
            Event::Note(message) => self.messages.notes.push(message),
            Event::Warning(message) => self.messages.warnings.push(message),
            Event::Milestone(line) | Event::Printed(line) => self.log.push_back(line),
            Event::Progress(_) => {}
        }
        if self.log.len() > LOG_LINES {
            self.log.pop_front();
        }
    }
}

impl Work {
    /// Runs the stage on these `gpus`, and publishes its output under the claimed key.
    ///
    /// `on_event` gets all that the stage reports. `after_stage` is called once the stage has
    /// succeeded, and must check that its inputs stayed as they were. If that fails, nothing is
    /// published.
    pub fn perform(
        &self,
        claim: Claim,
        registry: &Registry,
        gpus: &[String],
        on_event: &(dyn Fn(&Event) + Sync),
        after_stage: impl FnOnce() -> Result<()>,
    ) -> Result<Record<Details>> {
        let kind = registry.get(&self.identity.kind).filter(|kind| kind.code == self.identity.code);
        let kind = kind.context("pipe was built anew while the job waited; run it again")?;
        let store = claim.store();
        let out = claim.begin()?;
        let checkpoint_folder = claim.checkpoint_folder();
        let transcript = Mutex::new(Transcript::default());
        let listener = |event: Event| {
            on_event(&event);
            transcript.lock().add(event);
        };
        let recorder = match &self.declared {
            Some(declared) => {
                Some(Recorder::new(declared, &self.folder, store, &checkpoint_folder)?)
            }
            None => None,
        };
        let job = Job {
            out: out.path(),
            checkpoint_folder: &checkpoint_folder,
            folder: &self.folder,
            gpus,
            code: kind.code,
            recipe: &kind.recipe(&self.params),
            inputs: &self.inputs,
            reused: None,
            runner: registry,
            recorder: recorder.as_ref(),
            debugging: None,
            listener: &listener,
        };

        let start = Instant::now();
        if let Err(error) = (kind.run)(self.params.clone(), &job) {
            let log = transcript.lock().log.clone();
            let sample = error.downcast_ref::<FailedSample>().map(|sample| sample.name.clone());
            // The error matters more than a log that a full disk will not take.
            claim.note_failure(&FailedAttempt { error: format!("{error:#}"), sample, log }).ok();
            // Without a checkpoint, the folder has at most a program's journal.
            if store.last_checkpoint(claim.key()).is_none() {
                std::fs::remove_dir_all(&checkpoint_folder).ok();
            }
            return Err(error);
        }
        let seconds = start.elapsed().as_secs_f64();
        if let Err(error) = after_stage() {
            // A checkpoint may have been computed from the changed input too.
            std::fs::remove_dir_all(&checkpoint_folder).ok();
            return Err(error);
        }

        let reads = recorder.as_ref().map(Recorder::finish).transpose()?;
        let mut variants = Vec::new();
        if let Some(reads) = &reads {
            if let Some(reason) = &reads.incomplete {
                job.note(format!(
                    "it runs every time, unless it lists its `files`. What it reads cannot be \
                     recorded, since {reason}"
                ));
            }
            variants = keep_previous_as_variant(store, claim.key(), reads)?;
        }
        let Transcript { messages, log } = transcript.into_inner();
        let details = Details {
            identity: self.identity.clone(),
            finished: jiff::Timestamp::now(),
            machine: machine().clone(),
            log,
            seconds,
            messages,
            reads,
            variants,
        };
        claim.publish(out, details)
    }

    /// Runs the stage for `pipe debug`, without any earlier checkpoints, and drops its output.
    pub fn try_out(
        &self,
        store: &Store,
        registry: &Registry,
        debugging: &Debugging,
        listener: &(dyn Fn(Event) + Sync),
    ) -> Result<()> {
        let kind = registry.get(&self.identity.kind).expect("the plan has this kind");
        // The claim of a key that no node has gives a folder that `gc` removes after a kill.
        let unique = format!("debug {} {}", std::process::id(), jiff::Timestamp::now());
        let claim = store.claim(Digest::of(unique.as_bytes()))?.context("the cache is busy")?;
        let folder = claim.begin()?;
        let out = folder.path().join("out");
        fs_err::create_dir(&out)?;
        let job = Job {
            out: &out,
            checkpoint_folder: &folder.path().join("checkpoints"),
            folder: &self.folder,
            gpus: &machine().gpus,
            code: kind.code,
            recipe: &kind.recipe(&self.params),
            inputs: &self.inputs,
            reused: None,
            runner: registry,
            recorder: None,
            debugging: Some(debugging),
            listener,
        };
        (kind.run)(self.params.clone(), &job)
    }
}

/// Copies the present record of `key` to a name of its own, since a record with `new_reads` is
/// about to replace it. Returns the [`Details::variants`] of that new record.
fn keep_previous_as_variant(store: &Store, key: Digest, new_reads: &Reads) -> Result<Vec<Digest>> {
    let Some(mut previous) = store.record::<Details>(key)? else { return Ok(Vec::new()) };
    let mut variants = std::mem::take(&mut previous.details.variants);
    if let Some(previous_reads) = &previous.details.reads
        && previous_reads != new_reads
    {
        let name = variant_name(key, previous_reads)?;
        store.write_record(name, &previous)?;
        variants.insert(0, name);
    }
    let superseded = variant_name(key, new_reads)?;
    variants.retain(|&variant| variant != superseded);
    Ok(variants.into_iter().unique().take(MAX_VARIANTS).collect())
}

/// The name under which the result of `key` for these `reads` is stored, once another has replaced
/// it under the key itself.
fn variant_name(key: Digest, reads: &Reads) -> Result<Digest> {
    Ok(Digest::of(&serde_json::to_vec(&(key, reads))?))
}
