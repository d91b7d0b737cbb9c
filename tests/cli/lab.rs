//! What all the tests share: a temporary folder to run the real `pipe` in, and ways to read what
//! it leaves there.

use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use itertools::Itertools;
use serde_json::Value;

/// The root of the repository.
pub const PROJECT: &str = env!("CARGO_MANIFEST_DIR");

/// A manifest that measures the overheads of two defenses on a small synthetic crawl.
pub const OVERHEADS: &str = r#"
[stages.traces]
kind = "traffic.synthetic"
sites = 3
per_site = 10
unmonitored = 10
objects = 4

[stages.defense]
traces = "@traces"
each.tamaraw = { kind = "defense.tamaraw" }
each.wtf-pad = { kind = "defense.wtf-pad" }

[stages.overhead]
kind = "metrics.overhead"
original = "@traces"
defended = "@defense"

[stages.report]
kind = "report"
results = ["@overhead"]
"#;

/// A manifest with a chain of three commands. Each appends its name to the file `ran` when it runs,
/// and writes its output to a file `x`.
pub const CHAIN: &str = r#"
[stages.first]
kind = "command"
run = ["sh", "-c", 'echo first >> ran; head -n 1 "$0" > "$PIPE_OUT/x"', "source"]

[stages.second]
kind = "command"
run = ["sh", "-c", 'echo second >> ran; (cat "$PIPE_IN_X/x"; echo "$PIPE_PARAMS") > "$PIPE_OUT/x"']
inputs.x = "@first"
params.n = 1

[stages.third]
kind = "command"
run = ["sh", "-c", 'echo third >> ran; (cat "$PIPE_IN_X/x"; echo "$PIPE_PARAMS") > "$PIPE_OUT/x"']
inputs.x = "@second"
params.m = 1
"#;

/// An empty list of names, to compare with.
pub const NOTHING: [&str; 0] = [];

/// A temporary working directory for `pipe`, which is removed at the end of the test.
pub struct Lab {
    folder: tempfile::TempDir,
    /// The width that `pipe` is told its terminal has.
    terminal_width: usize,
}

/// How a process ended, and what it printed.
pub struct Output {
    /// `None` if a signal killed the process.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl From<std::process::Output> for Output {
    fn from(output: std::process::Output) -> Self {
        Self {
            code: output.status.code(),
            stdout: String::from_utf8(output.stdout).unwrap(),
            stderr: String::from_utf8(output.stderr).unwrap(),
        }
    }
}

/// The contents of a run's `run.json`.
pub struct Run(pub Value);

impl Lab {
    /// Makes a lab that has `manifest` as `m.toml`.
    pub fn new(manifest: &str) -> Self {
        let lab = Self { folder: tempfile::tempdir().unwrap(), terminal_width: 80 };
        lab.write("m.toml", manifest.trim_start());
        lab
    }

    /// Makes a lab that has the shipped pipelines in `pipelines/`. Its terminal is so wide that no
    /// table is cut, because where a cut falls would depend on the lengths of the values.
    pub fn with_pipelines() -> Self {
        let lab = Self { terminal_width: 400, ..Self::new("") };
        let shipped = PathBuf::from(PROJECT).join("pipelines");
        std::os::unix::fs::symlink(shipped, lab.path("pipelines")).unwrap();
        lab
    }

    /// Makes a lab that has [`CHAIN`], and the file `source` that its first stage reads.
    pub fn with_chain() -> Self {
        let lab = Self::new(CHAIN);
        lab.write("source", "a\nb\n");
        lab
    }

    /// Edits a stage of [`CHAIN`] so that it creates the file `waiting`, and then waits until the
    /// file `go` exists.
    pub fn hold_up(&self, stage: &str) {
        let start = format!("echo {stage} >> ran;");
        // `touch -c` counts as writing `go`, which keeps that file from becoming an input.
        let wait = "touch waiting; touch -c go; until [ -e go ]; do sleep 0.02; done;";
        self.edit("m.toml", &start, &format!("{start} {wait}"));
    }

    /// Starts `pipe` in the background, and discards what it prints.
    pub fn spawn(&self, words: &str) -> Child {
        self.command(words).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap()
    }

    /// Waits until `file` exists in the lab.
    pub fn wait_for(&self, file: &str) {
        wait_until(|| self.path(file).exists());
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Writes a file, and any folders that it needs.
    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        std::fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        std::fs::write(self.path(name), content).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        String::from_utf8_lossy(&std::fs::read(self.path(name)).unwrap()).into_owned()
    }

    /// Reads a CSV file with its fractions rounded to four places, because their last bits may
    /// differ between machines.
    pub fn read_rounded(&self, name: &str) -> String {
        let round = |field: &str| match field.parse::<f64>() {
            Ok(number) if field.contains('.') => format!("{number:.4}"),
            _ => field.to_owned(),
        };
        self.read(name).lines().map(|row| row.split(',').map(round).join(",") + "\n").collect()
    }

    /// Replaces every `old` in a file by `new`. There must be at least one.
    pub fn edit(&self, name: &str, old: &str, new: &str) {
        let text = self.read(name);
        assert!(text.contains(old), "{name} has no {old}");
        self.write(name, text.replace(old, new));
    }

    /// Returns the sorted names of what `folder` holds.
    pub fn list(&self, folder: &str) -> Vec<String> {
        let entries = std::fs::read_dir(self.path(folder)).unwrap();
        let names = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap());
        names.sorted().collect()
    }

    /// Writes a crawl into `data/`, in Wang's layout. It is easy to learn: a site's `rhythm` sets
    /// the length of its traces, the time between cells and how often a cell is outgoing.
    pub fn write_crawl(&self, sites: usize, per_site: usize, unmonitored: usize) {
        let trace = |rhythm: usize, visit: usize| {
            let mut lines = String::new();
            for cell in 0..40 + 3 * rhythm + visit % 5 {
                // One more outgoing cell makes the visits to a site differ.
                let is_outgoing = cell.is_multiple_of(rhythm + 2) || cell == 7 + visit % 23;
                let seconds = (cell * (rhythm + 1)) as f64 / 100.0;
                lines += &format!("{seconds}\t{}\n", if is_outgoing { 1 } else { -1 });
            }
            lines
        };
        for (site, visit) in (0..sites).cartesian_product(0..per_site) {
            self.write(&format!("data/{site}-{visit}"), trace(site, visit));
        }
        for page in 0..unmonitored {
            self.write(&format!("data/{page}"), trace(sites + page % 7, page));
        }
    }

    /// Runs a shell script in the lab, with the path of `pipe` as `$0`. It must succeed.
    #[track_caller]
    pub fn shell(&self, line: &str) {
        let mut shell = Command::new("sh");
        shell.args(["-ec", line, env!("CARGO_BIN_EXE_pipe")]).env_remove("PIPE_CACHE");
        let output = Output::from(shell.current_dir(self.path("")).output().unwrap());
        assert_eq!(output.code, Some(0), "{}", output.stderr);
    }

    /// Prepares a call of `pipe` in the lab. `words` are split at whitespace, with no quoting.
    pub fn command(&self, words: &str) -> Command {
        self.command_of(env!("CARGO_BIN_EXE_pipe").as_ref(), words)
    }

    /// Does as [`Self::command`], but for a copy of `pipe` at the path `program`.
    pub fn command_of(&self, program: &Path, words: &str) -> Command {
        let mut command = Command::new(program);
        command.args(words.split_whitespace());
        command
            .current_dir(self.folder.path())
            .env_remove("PIPE_CACHE")
            .env_remove("PIPE_EXECUTOR")
            .env_remove("PIPE_PROFILE")
            .env("PIPE_PYTHON", python())
            .env("COLUMNS", self.terminal_width.to_string());
        command
    }

    /// Runs `pipe`, whether it succeeds or not.
    pub fn pipe(&self, words: &str) -> Output {
        self.command(words).output().unwrap().into()
    }

    /// Runs `pipe`, which must succeed, and returns its stdout.
    #[track_caller]
    pub fn stdout(&self, words: &str) -> String {
        let output = self.pipe(words);
        assert_eq!(output.code, Some(0), "{}", output.stderr);
        output.stdout
    }

    /// Runs `pipe`, which must refuse its manifest or command line, and returns its stderr.
    #[track_caller]
    pub fn mistakes(&self, words: &str) -> String {
        let output = self.pipe(words);
        assert_eq!(output.code, Some(2), "{}", output.stderr);
        assert_eq!(output.stdout, "");
        output.stderr
    }

    /// Calls `pipe run`, which must succeed, with its results going to `out/`.
    #[track_caller]
    pub fn run(&self, arguments: &str) -> Run {
        self.run_expecting_code(arguments, 0)
    }

    /// Does as [`Self::run`], but some node must fail.
    #[track_caller]
    pub fn run_failing(&self, arguments: &str) -> Run {
        self.run_expecting_code(arguments, 1)
    }

    #[track_caller]
    fn run_expecting_code(&self, arguments: &str, code: i32) -> Run {
        let output = self.pipe(&format!("run {arguments} --json --out out"));
        assert_eq!(output.code, Some(code), "{}", output.stderr);
        Run(serde_json::from_str(&output.stdout).unwrap())
    }

    /// Asserts that the latest report of the experiment `name` has a figure, and has left out no
    /// table or plot that its manifest asks for.
    #[track_caller]
    pub fn assert_illustrated(&self, name: &str) {
        let page = self.read(&format!("results/{name}/latest/report.html"));
        assert!(page.contains("<figure><svg"), "{name} has no figure");
        assert!(!page.contains("is left out: "), "{name} lacks a table or a plot");
    }

    /// Runs on `threads` threads with a cache for that number alone, and returns the digest of
    /// every node's output.
    pub fn outputs_on_threads(&self, arguments: &str, threads: usize) -> Vec<Value> {
        let mut command =
            self.command(&format!("run {arguments} --json -j {threads} --cache {threads}"));
        let output = command.env("RAYON_NUM_THREADS", threads.to_string()).output().unwrap();
        assert!(output.status.success());
        let run = Run(serde_json::from_slice(&output.stdout).unwrap());
        run.nodes().map(|(_, node)| node["output"].clone()).collect()
    }

    /// Returns the value in the one row of `out/results.csv` whose other fields are `prefix`, such
    /// as `tamaraw,overhead,data_overhead`.
    #[track_caller]
    pub fn result(&self, prefix: &str) -> f64 {
        let results = self.read("out/results.csv");
        let row_ends = results.lines().filter_map(|row| row.strip_prefix(prefix));
        let values = row_ends.filter_map(|end| end.strip_prefix(',')?.parse().ok());
        let value = values.exactly_one().ok();
        value.unwrap_or_else(|| panic!("there is not exactly one {prefix} in\n{results}"))
    }

    /// Runs the Python source `program` in the lab with `argument`, and returns its stdout. It must
    /// succeed.
    #[track_caller]
    pub fn python(&self, program: &str, argument: &Path) -> String {
        let mut command = Command::new(python());
        command.args(["-c", program]).arg(argument).current_dir(self.path(""));
        let output = command.output().expect("`make test` installs Python's packages");
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }
}

impl Run {
    /// Returns each node's name and record. A name is the stage and the labels, joined by slashes.
    pub fn nodes(&self) -> impl Iterator<Item = (String, &Value)> {
        self.0["nodes"].as_array().unwrap().iter().map(|node| {
            let labels = node["axes"].as_object().unwrap().values();
            let words = [&node["stage"]].into_iter().chain(labels);
            (words.map(|word| word.as_str().unwrap()).join("/"), node)
        })
    }

    /// Returns the record of the node with this name, such as `defense/tamaraw`.
    #[track_caller]
    pub fn node(&self, name: &str) -> &Value {
        let found = self.nodes().find(|(node_name, _)| node_name == name);
        found.unwrap_or_else(|| panic!("no node {name}")).1
    }

    /// Returns the folder of a node's output.
    pub fn folder(&self, name: &str) -> PathBuf {
        self.node(name)["path"].as_str().unwrap().into()
    }

    /// Reads the file `x` in the output of a `command` node.
    pub fn x(&self, name: &str) -> String {
        std::fs::read_to_string(self.folder(name).join("x")).unwrap()
    }

    /// Returns the sorted names of the nodes that have `status`.
    pub fn with_status(&self, status: &str) -> Vec<String> {
        let nodes = self.nodes().filter(|(_, node)| node["status"] == status);
        nodes.map(|(name, _)| name).sorted().collect()
    }

    /// Returns the sorted names of the nodes that were computed, and not found in the cache.
    pub fn ran(&self) -> Vec<String> {
        self.with_status("ran")
    }

    /// Returns the error of the one node that failed.
    #[track_caller]
    pub fn error(&self) -> &str {
        let errors = self.nodes().filter_map(|(_, node)| node["error"].as_str());
        errors.exactly_one().ok().expect("one node failed")
    }
}

/// Replaces each measured value in the printed results by `#`, and drops footnotes and alignment.
/// What a model learns differs in its last bits from one CPU to another, so a snapshot can only
/// hold the shape of its tables.
pub fn without_values(printed: &str) -> String {
    const FOOTNOTE_MARKS: [char; 2] = ['†', '‡'];
    let mask_line = |line: &str| {
        let has_seconds = line.split_whitespace().any(|word| word == "s");
        let is_value = |word: &str| {
            let is_percentage = word.trim_end_matches(FOOTNOTE_MARKS).ends_with('%');
            let is_counts = word.starts_with('(') && word.contains('/');
            let is_count_in_warning = line.starts_with("Warning") && word.parse::<u32>().is_ok();
            let is_duration = has_seconds && word.contains('.');
            is_percentage || is_counts || is_count_in_warning || is_duration
        };
        // The rules beside a heading are as long as the values below it.
        let words = line.split_whitespace().filter(|word| !word.trim_matches('-').is_empty());
        words.map(|word| if is_value(word) { "#" } else { word }).join(" ")
    };
    printed.lines().filter(|line| !line.starts_with(FOOTNOTE_MARKS)).map(mask_line).join("\n")
}

/// Returns the path of the Python that has the tests' packages.
pub fn python() -> String {
    std::env::var("PIPE_TEST_PYTHON").unwrap_or_else(|_| format!("{PROJECT}/.venv/bin/python"))
}

/// Polls until `condition` holds, and fails the test after two minutes.
#[track_caller]
pub fn wait_until(condition: impl Fn() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < Duration::from_secs(120), "the condition never held");
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// Replaces what differs from one machine, build or moment to the next by placeholders.
pub fn masked(text: &str) -> String {
    let placeholders = [
        (r"/\S*/\.pipe/", ".pipe/"),
        (r"\b[0-9a-f]{64}\b", "DIGEST"),
        (r"\b[0-9a-f]{12}\b", "RUN"),
        (r"#[0-9a-f]{8}\b", "#HASH"),
        (r"\d{4}-\d\d-\d\dT[0-9:]+Z", "TIME"),
        (r"[0-9.]+ s\b", "N s"),
        (r"(?m)^(  (seconds|cpu) +).*", "$1…"),
    ];
    let mut text = text.to_owned();
    for (pattern, placeholder) in placeholders {
        text = regex::Regex::new(pattern).unwrap().replace_all(&text, placeholder).into_owned();
    }
    text
}
