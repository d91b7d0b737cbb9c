//! The progress of a run, on stderr.
//!
//! A *node* is one computation of the plan, such as one training. A stage that is swept over
//! several values has a node for each.
//!
//! A terminal gets a bar for each running node and one for the whole run. Anything else, such as a
//! batch job's log, gets no bars and an occasional line in their place. Both get a line when a node
//! has failed, or has run for long enough to be worth one.

use std::collections::HashMap;
use std::fmt::Write;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use indicatif::{
    HumanDuration, MultiProgress, ProgressBar, ProgressDrawTarget, ProgressState, ProgressStyle,
};
use itertools::Itertools;
use parking_lot::Mutex;
use pipe_engine::{Event, NodeId, Observer, Outcome, Plan, Store};

use crate::terminal;
use crate::time_left::{NodeTime, TimeLeft};

/// The layout, in indicatif's syntax, of the bar of a node that has not yet said how far it is.
const STARTING_TEMPLATE: &str = "{spinner} {prefix}  {elapsed}  {wide_msg}";

/// The layout once it has. `left` is the time left, which [`FirstReport::time_left`] estimates.
const RUNNING_TEMPLATE: &str = "{spinner} {prefix}\n  {bar:20} {percent:>3}%  {left}  {wide_msg}";

/// The layout of the line that counts the nodes that have ended. Its message is the time left.
const OVERALL_TEMPLATE: &str = "{pos}/{len} nodes  {elapsed}  {msg}";

const TICK_INTERVAL: Duration = Duration::from_millis(200);

/// Without a terminal, a node's report of its progress is logged only if no line about that node
/// has been for this long.
const LOG_INTERVAL: Duration = Duration::from_secs(20);

/// Without a terminal, a node that reports nothing gets a line after this long, and then ever more
/// rarely.
const FIRST_SILENCE: Duration = Duration::from_secs(25);

/// The time left of the whole run is estimated at most this often.
const ESTIMATE_INTERVAL: Duration = Duration::from_secs(2);

/// A node that took less time gets no line.
const MIN_LOGGED_SECONDS: f64 = 1.0;

/// Shows what the engine reports while it runs a plan.
pub struct Progress<'a> {
    plan: &'a Plan,
    store: &'a Store,
    bars: MultiProgress,
    overall_bar: ProgressBar,
    running: Mutex<HashMap<NodeId, Arc<RunningNode>>>,
    /// How each node, by its index, has ended, if it has.
    endings: Mutex<Vec<Option<NodeTime>>>,
    /// What each node took in earlier runs. A short run never needs to read that.
    earlier_seconds: OnceLock<Vec<Option<f64>>>,
    last_estimated: Mutex<Instant>,
    last_logged_estimate: Mutex<Instant>,
    /// The first node that failed with each error.
    first_failures: Mutex<HashMap<String, NodeId>>,
}

struct RunningNode {
    bar: ProgressBar,
    first_report: OnceLock<FirstReport>,
    last_logged: Mutex<Instant>,
}

/// The first time that a node said how far it had come. Its pace is measured from here and not from
/// zero, because it may have resumed from a checkpoint.
#[derive(Clone, Copy)]
struct FirstReport {
    time: Instant,
    done: u64,
}

impl FirstReport {
    /// Estimates the time left from the mean pace so far. indicatif's own estimate follows the
    /// latest pace, so it would jump to days whenever a training pauses to validate its model.
    fn time_left(self, done: u64, total: Option<u64>) -> Option<Duration> {
        if done <= self.done {
            return None;
        }
        let remaining = total?.saturating_sub(done);
        Some(self.time.elapsed().mul_f64(remaining as f64 / (done - self.done) as f64))
    }
}

impl RunningNode {
    fn time_left(&self) -> Option<Duration> {
        self.first_report.get()?.time_left(self.bar.position(), self.bar.length())
    }
}

impl<'a> Progress<'a> {
    pub fn new(plan: &'a Plan, store: &'a Store) -> Self {
        let bars = MultiProgress::new();
        let overall_bar = ProgressBar::new(plan.ids().len() as u64);
        let overall_bar = bars.add(overall_bar.with_style(style(OVERALL_TEMPLATE)));
        let progress = Self {
            plan,
            store,
            bars,
            overall_bar,
            running: Mutex::default(),
            endings: Mutex::new(vec![None; plan.ids().len()]),
            earlier_seconds: OnceLock::new(),
            last_estimated: Mutex::new(Instant::now()),
            last_logged_estimate: Mutex::new(Instant::now()),
            first_failures: Mutex::default(),
        };
        progress.animate(&progress.overall_bar);
        progress
    }

    /// Returns a function that takes the bars off the terminal for good.
    pub fn eraser(&self) -> impl FnOnce() + Send + use<> {
        let bars = self.bars.clone();
        move || {
            bars.clear().ok();
            bars.set_draw_target(ProgressDrawTarget::hidden());
        }
    }

    /// Does the `run`. Without a terminal, it meanwhile logs that silent nodes are still running.
    pub fn watch<T>(&self, run: impl FnOnce() -> T) -> T {
        if self.has_terminal() {
            return run();
        }
        std::thread::scope(|scope| {
            // Dropping the sender at the end of the run stops the thread.
            let (_running, ending) = mpsc::channel::<()>();
            scope.spawn(move || {
                while ending.recv_timeout(ESTIMATE_INTERVAL) == Err(RecvTimeoutError::Timeout) {
                    self.log_silent_nodes();
                }
            });
            run()
        })
    }

    fn log_silent_nodes(&self) {
        let running = self.running.lock().clone();
        for (&id, node) in &running {
            let elapsed = node.bar.elapsed();
            if node.last_logged.lock().elapsed() > FIRST_SILENCE.max(elapsed / 2) {
                let duration = terminal::duration(elapsed.as_secs_f64());
                self.log_running(id, node, &format!("{duration} so far"));
            }
        }
    }

    /// The latest estimate of the run's time left, in words. It is empty at first.
    pub fn time_left_text(&self) -> String {
        self.overall_bar.message()
    }

    /// Estimates the run's time left anew, unless that has just been done, and shows it.
    fn refresh_time_left(&self) {
        let Some(mut last_estimated) = self.last_estimated.try_lock() else { return };
        if last_estimated.elapsed() < ESTIMATE_INTERVAL {
            return;
        }
        let time_left = self.estimate_time_left();
        *last_estimated = Instant::now();
        self.overall_bar.set_message(time_left.to_string());

        let mut last_logged = self.last_logged_estimate.lock();
        let (ended, total) = (self.overall_bar.position(), self.plan.ids().len() as u64);
        if !self.has_terminal() && ended < total && last_logged.elapsed() > LOG_INTERVAL {
            *last_logged = Instant::now();
            terminal::log(&format!("{:7} {ended} of {total} nodes; {time_left}", "done"));
        }
    }

    fn estimate_time_left(&self) -> TimeLeft {
        let plan = self.plan;
        let earlier_seconds =
            self.earlier_seconds.get_or_init(|| pipe_engine::earlier_seconds(plan, self.store));
        let (endings, running) = (self.endings.lock().clone(), self.running.lock().clone());
        let are_certain = pipe_engine::certain_nodes(plan, |id| endings[id.index()].is_some());
        let time_of = |id: NodeId| {
            let earlier = earlier_seconds[id.index()];
            let Some(node) = running.get(&id) else {
                let is_certain = are_certain[id.index()];
                let waiting =
                    if is_certain { NodeTime::Pending { earlier } } else { NodeTime::Undecided };
                return endings[id.index()].unwrap_or(waiting);
            };
            let left = node.time_left().map(|left| left.as_secs_f64());
            NodeTime::Running { elapsed: node.bar.elapsed().as_secs_f64(), left, earlier }
        };
        let nodes = plan.ids().map(|id| ((plan[id].stage(), plan[id].kind().name), time_of(id)));
        TimeLeft::estimate(&nodes.collect_vec(), self.overall_bar.elapsed().as_secs_f64())
    }

    fn has_terminal(&self) -> bool {
        !self.bars.is_hidden()
    }

    /// Keeps a bar's spinner and clock moving. That takes a thread, so hidden bars go without.
    fn animate(&self, bar: &ProgressBar) {
        if self.has_terminal() {
            bar.enable_steady_tick(TICK_INTERVAL);
        }
    }

    /// Writes a line above the bars: the `status`, the node's name, and then `suffix` as it is.
    fn log(&self, status: &str, id: NodeId, suffix: &str) {
        let line = format!("{status:7} {}{suffix}", self.plan.name(id));
        self.bars.suspend(|| terminal::log(&line));
    }

    /// Writes a line about a node that is still running, with its time left if that is known.
    fn log_running(&self, id: NodeId, node: &RunningNode, message: &str) {
        *node.last_logged.lock() = Instant::now();
        match node.time_left().map(HumanDuration) {
            Some(left) => self.log("running", id, &format!(": {message}; {left:#} left")),
            None => self.log("running", id, &format!(": {message}")),
        }
    }

    /// Moves a node's bar to `done` of `total` units. The first call turns the spinner into a bar,
    /// and fixes the moment from which the pace is measured.
    fn advance(&self, id: NodeId, node: &RunningNode, done: u64, total: u64) {
        let report = FirstReport { time: Instant::now(), done };
        let is_first_report = node.first_report.set(report).is_ok();
        if is_first_report {
            let write_time_left = move |state: &ProgressState, output: &mut dyn Write| {
                if let Some(left) = report.time_left(state.pos(), state.len()) {
                    write!(output, "{:#} left", HumanDuration(left)).ok();
                }
            };
            node.bar.set_style(style(RUNNING_TEMPLATE).with_key("left", write_time_left));
        }
        node.bar.set_length(total);
        node.bar.set_position(done);
        if !self.has_terminal() && node.last_logged.lock().elapsed() > LOG_INTERVAL {
            self.log_running(id, node, &format!("{}%", 100 * done / total.max(1)));
        }
    }

    /// Logs a node's error. An error of several lines is written out only the first time, because
    /// every node of a sweep may fail with it.
    fn log_failure(&self, id: NodeId, error: &str) {
        let first = *self.first_failures.lock().entry(error.to_owned()).or_insert(id);
        if first != id && error.contains('\n') {
            self.log("failed", id, &format!(", with the same error as {}", self.plan.name(first)));
        } else {
            self.log("failed", id, &format!(": {error}"));
        }
    }
}

impl Observer for Progress<'_> {
    fn waiting(&self, id: NodeId) {
        self.log("waiting", id, ": another run is computing it");
    }

    fn damaged(&self, id: NodeId) {
        self.log("damaged", id, ": its cached output was altered, and is computed again");
    }

    fn started(&self, id: NodeId) {
        // A bar bypasses `terminal::log`, so control characters have to be replaced here.
        let name = terminal::plain(&self.plan.name(id));
        let bar = ProgressBar::no_length().with_style(style(STARTING_TEMPLATE)).with_prefix(name);
        let bar = self.bars.insert_before(&self.overall_bar, bar);
        self.animate(&bar);
        let last_logged = Mutex::new(Instant::now());
        let node = RunningNode { bar, first_report: OnceLock::new(), last_logged };
        self.running.lock().insert(id, Arc::new(node));
    }

    fn on_event(&self, id: NodeId, event: &Event) {
        // The engine calls `started` before it passes on any event of a node.
        let node = Arc::clone(&self.running.lock()[&id]);
        match event {
            Event::Progress(progress) => {
                self.advance(id, &node, progress.done as u64, progress.total as u64);
            }
            // A milestone, such as the end of an epoch, is worth a line in a log. What a user's
            // program prints is shown only beside its bar.
            Event::Milestone(text) if !self.has_terminal() => self.log_running(id, &node, text),
            Event::Milestone(text) | Event::Printed(text) => {
                node.bar.set_message(terminal::plain(text));
            }
            // These are stored with the node's result, and shown after the run.
            Event::Stat(..) | Event::Note(_) | Event::Warning(_) => {}
        }
        self.refresh_time_left();
    }

    fn ended(&self, id: NodeId, outcome: &Outcome) {
        if let Some(node) = self.running.lock().remove(&id) {
            node.bar.finish_and_clear();
            self.bars.remove(&node.bar);
        }
        let ending = match outcome {
            Outcome::Ran(finished) => NodeTime::Ran(finished.seconds),
            _ => NodeTime::Ended,
        };
        // A node ends twice if its output is dropped, and then has to be computed again.
        if self.endings.lock()[id.index()].replace(ending).is_none() {
            self.overall_bar.inc(1);
        }
        match outcome {
            Outcome::Ran(finished) => {
                // `changed` is set if the cache had an earlier output under the same key.
                let comparison = match finished.changed {
                    Some(true) => ", and its bytes changed",
                    Some(false) => ", to the same bytes as before",
                    None => "",
                };
                // Whoever forces a node wants to know whether its bytes changed.
                let is_telling = finished
                    .changed
                    .is_some_and(|has_changed| has_changed || self.plan[id].always_runs());
                if finished.seconds >= MIN_LOGGED_SECONDS || is_telling {
                    let duration = terminal::duration(finished.seconds);
                    self.log("ran", id, &format!(" in {duration}{comparison}"));
                }
            }
            Outcome::Failed { error, .. } => self.log_failure(id, error),
            Outcome::Cached(_) | Outcome::Skipped | Outcome::NotChosen => {}
        }
        self.refresh_time_left();
    }
}

impl Drop for Progress<'_> {
    fn drop(&mut self) {
        self.overall_bar.finish_and_clear();
    }
}

fn style(template: &str) -> ProgressStyle {
    ProgressStyle::with_template(template).expect("the template is valid").progress_chars("=> ")
}
