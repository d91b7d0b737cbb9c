//! What `pipe run --events` tells the Python package, for a notebook to show.
//!
//! An event is a line of JSON after ASCII's record separator, which no other line can start with.
//! `python/pipe_privacy/_notebook/program.py` reads them.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::Path;
use std::time::{Duration, Instant};

use itertools::Itertools;
use parking_lot::Mutex;
use pipe_engine::{Event, NodeId, Observer, Outcome, Plan};
use pipe_report::Publication;
use serde_json::{Value, json};

use crate::progress::Progress;
use crate::terminal;

/// The least time between two statuses that differ only in a percentage.
const STATUS_INTERVAL: Duration = Duration::from_millis(500);

fn send(event: &Value) {
    // One write keeps the line whole among those on stderr, which may share its pipe.
    std::io::stdout().write_all(format!("\x1e{event}\n").as_bytes()).ok();
}

/// Says that the run has ended, and is published in `folder`.
pub fn send_ending(publication: &Publication, folder: &Path) {
    let remarks = publication.remarks().iter().map(|remark| terminal::plain(&remark.text));
    send(&json!({ "folder": folder.to_string_lossy(), "remarks": remarks.collect_vec() }));
}

/// Logs what [`Progress`] does, and also sends one line that sums up the run whenever it changes.
pub struct StatusEvents<'a> {
    plan: &'a Plan,
    log: &'a Progress<'a>,
    state: Mutex<RunState>,
}

struct RunState {
    ended_count: usize,
    /// The percentage that each running node has reached, if it has said.
    running: BTreeMap<NodeId, Option<usize>>,
    last_sent: Instant,
}

impl<'a> StatusEvents<'a> {
    pub fn new(plan: &'a Plan, log: &'a Progress<'a>) -> Self {
        let state =
            RunState { ended_count: 0, running: BTreeMap::new(), last_sent: Instant::now() };
        Self { plan, log, state: Mutex::new(state) }
    }

    fn send_status(&self, state: &mut RunState) {
        let node_count = self.plan.ids().len();
        let mut parts = vec![format!("{}/{node_count} nodes", state.ended_count.min(node_count))];
        parts.extend(Some(self.log.time_left_text()).filter(|text| !text.is_empty()));
        for (&id, percentage) in &state.running {
            let suffix = percentage.map_or(String::new(), |percentage| format!(" {percentage}%"));
            parts.push(self.plan.name(id) + &suffix);
        }
        send(&json!({ "status": terminal::plain(&parts.join("  ")) }));
        state.last_sent = Instant::now();
    }
}

impl Observer for StatusEvents<'_> {
    fn waiting(&self, id: NodeId) {
        self.log.waiting(id);
    }

    fn damaged(&self, id: NodeId) {
        self.log.damaged(id);
    }

    fn started(&self, id: NodeId) {
        self.log.started(id);
        let mut state = self.state.lock();
        state.running.insert(id, None);
        self.send_status(&mut state);
    }

    fn on_event(&self, id: NodeId, event: &Event) {
        self.log.on_event(id, event);
        if let Event::Progress(progress) = event {
            let mut state = self.state.lock();
            state.running.insert(id, Some(100 * progress.done / progress.total.max(1)));
            if state.last_sent.elapsed() > STATUS_INTERVAL {
                self.send_status(&mut state);
            }
        }
    }

    fn ended(&self, id: NodeId, outcome: &Outcome) {
        self.log.ended(id, outcome);
        let mut state = self.state.lock();
        state.ended_count += 1;
        if state.running.remove(&id).is_some() {
            self.send_status(&mut state);
        }
    }
}
