//! The one thread that talks to Slurm, so that nodes share arrays and status queries.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use indexmap::IndexMap;
use itertools::Itertools;
use signal_hook::consts::SIGINT;

use super::Slurm;
use super::commands::{self, State};
use crate::{Digest, Store};

/// Requests that follow each other within this go out together.
const QUIET: Duration = Duration::from_millis(200);

/// The pause before a status query grows from this while nothing ends.
const FIRST_PAUSE: Duration = Duration::from_secs(1);

pub enum Request {
    /// A node's key, and its options of `sbatch`.
    Submit(Digest, Vec<String>),
    /// A job's id.
    Follow(String),
}

pub enum News {
    /// This comes first.
    Job(Result<String>),
    State(State),
}

pub struct Dispatcher(Sender<(Request, Sender<News>)>);

struct Desk {
    /// That of every job on this cache. Ids come round again, and names keep them apart.
    name: String,
    log: String,
    /// A job's command, but for its node's key.
    command: String,
    /// By their options.
    unsent: IndexMap<Vec<String>, Vec<(Digest, Sender<News>)>>,
    followed: Vec<(String, Sender<News>)>,
    is_answering: bool,
}

impl Dispatcher {
    pub fn start(store: &Store, settings: &Slurm) -> Result<Self> {
        let (program, jobs) = (std::env::current_exe()?, store.jobs());
        let cache = store.home().parent().expect("a version's folder is in the cache");
        let [program, cache, jobs] = [&program, cache, &jobs].map(|path| path.to_str());
        let ((program, cache), jobs) =
            program.zip(cache).zip(jobs).context("jobs need paths in UTF-8")?;
        let patience = settings.patience().as_secs_f64().to_string();
        let desk = Desk {
            name: format!("pipe-{}", Digest::of(cache.as_bytes()).short()),
            log: format!("{}/%A_%a.log", jobs.replace('%', "%%")),
            command: shell_words::join([
                program,
                "job",
                "--cache",
                cache,
                "--patience-s",
                &patience,
            ]),
            unsent: IndexMap::new(),
            followed: Vec::new(),
            is_answering: true,
        };
        let (interrupted, (sender, requests)) = (Arc::default(), channel());
        // A second Ctrl-C ends the run even if Slurm hangs.
        signal_hook::flag::register_conditional_default(SIGINT, Arc::clone(&interrupted))?;
        signal_hook::flag::register(SIGINT, Arc::clone(&interrupted))?;
        let longest = Duration::from_secs_f64(settings.poll_s);
        std::thread::spawn(move || {
            desk.serve(&requests, &interrupted, longest);
            interrupted.store(true, Relaxed);
        });
        Ok(Self(sender))
    }

    /// The job is followed until it ends.
    pub fn ask(&self, request: Request) -> Receiver<News> {
        let (sender, news) = channel();
        self.0.send((request, sender)).ok();
        news
    }
}

impl Desk {
    fn serve(
        mut self,
        requests: &Receiver<(Request, Sender<News>)>,
        interrupted: &AtomicBool,
        longest: Duration,
    ) {
        let (mut pause, mut asked) = (FIRST_PAUSE, Instant::now());
        loop {
            let request = requests.recv_timeout(QUIET);
            if interrupted.load(Relaxed) {
                return self.cancel();
            }
            match request {
                Ok((Request::Submit(key, options), news)) => {
                    self.unsent.entry(options).or_default().push((key, news))
                }
                Ok((Request::Follow(id), news)) => self.follow(id, news),
                Err(RecvTimeoutError::Disconnected) => return,
                Err(RecvTimeoutError::Timeout) if !self.unsent.is_empty() => {
                    self.submit();
                    pause = FIRST_PAUSE;
                }
                Err(RecvTimeoutError::Timeout) => {
                    if !self.followed.is_empty() && asked.elapsed() >= pause.min(longest) {
                        pause = if self.poll() { FIRST_PAUSE } else { longest.min(pause * 5 / 4) };
                        asked = Instant::now();
                    }
                }
            }
        }
    }

    fn follow(&mut self, id: String, news: Sender<News>) {
        news.send(News::Job(Ok(id.clone()))).ok();
        self.followed.push((id, news));
    }

    fn submit(&mut self) {
        for (options, nodes) in std::mem::take(&mut self.unsent) {
            let script = format!(
                "#!/bin/sh\nset -- {}\nshift \"$SLURM_ARRAY_TASK_ID\"\n\
                 export RAYON_NUM_THREADS=\"$SLURM_CPUS_PER_TASK\"\nexec {} \"$1\"\n",
                nodes.iter().map(|(key, _)| key).join(" "),
                self.command
            );
            let own = [format!("--job-name={}", self.name), format!("--output={}", self.log)];
            match commands::submit(&[&options[..], &own].concat(), &script, nodes.len()) {
                Ok(ids) => {
                    ids.into_iter().zip(nodes).for_each(|(id, (_, news))| self.follow(id, news))
                }
                Err(error) => nodes
                    .iter()
                    .for_each(|(_, news)| drop(news.send(News::Job(Err(anyhow!("{error:#}")))))),
            }
        }
    }

    /// Returns whether any job has ended. While Slurm does not answer, none has.
    fn poll(&mut self) -> bool {
        let (states, before) = (commands::states(&self.name), self.followed.len());
        let was_answering = std::mem::replace(&mut self.is_answering, states.is_ok());
        self.followed.retain(|(id, news)| {
            let state = match &states {
                Ok(states) => states.get(id).cloned().unwrap_or(State::Ended),
                Err(error) if was_answering => State::Live(format!("waiting for Slurm: {error:#}")),
                Err(_) => return true,
            };
            let is_live = matches!(state, State::Live(_));
            news.send(News::State(state)).is_ok() && is_live
        });
        self.followed.len() < before
    }

    fn cancel(&self) {
        let ids = self.followed.iter().map(|(id, _)| id.clone());
        if !self.followed.is_empty()
            && let Err(error) = commands::cancel(&self.name, ids)
        {
            eprintln!("error: `scancel --name={}` is left to do: {error:#}", self.name);
        }
        signal_hook::low_level::emulate_default_handler(SIGINT).ok();
    }
}
