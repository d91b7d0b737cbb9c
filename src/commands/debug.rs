//! `pipe debug`, which computes one node in the foreground, and the command line that asks for it.

use std::collections::HashMap;
use std::path::PathBuf;

use anyhow::Context;
use itertools::Itertools;
use pipe_engine::{
    Debugging, Diagnostic, Event, FailedAttempt, NodeId, Outcome, Outcomes, Plan, Store,
};

use crate::failure::Failure;
use crate::progress::Progress;
use crate::{args, terminal};

pub fn debug(args: &args::Debug) -> Result<(), Failure> {
    let stage = &args.stage.stage;
    let plan = args.stage.plan()?;
    let nodes = plan.ids().filter(|&id| plan[id].stage() == stage).collect_vec();
    let &id = nodes.first().ok_or_else(|| Diagnostic::new(format!("`{stage}` has no node")))?;
    if args.sample.is_some() && !SAMPLED_KINDS.contains(&plan[id].kind().name) {
        return Err(Diagnostic::new(format!("--sample is for {}", SAMPLED_KINDS.join(", "))).into());
    }
    let store = args.stage.cache.store()?.for_a_run();
    let input_folders = obtain_inputs(&args.stage, &plan, id, &store)?;

    let others = match nodes.len() {
        1 => String::new(),
        count => format!(", the first of {count} nodes; --only chooses another"),
    };
    terminal::log(&format!("debug   {}{others}", plan.name(id)));
    let on_event = |event| match event {
        Event::Milestone(text) | Event::Printed(text) | Event::Note(text) => terminal::log(&text),
        Event::Warning(text) => terminal::log(&format!("Warning: {text}")),
        Event::Progress(_) | Event::Stat(..) => {}
    };
    let debugging = Debugging { sample: args.sample.clone() };
    let folder_of = |input| input_folders[&input].clone();
    pipe_engine::debug(&plan, &store, id, folder_of, &debugging, &on_event)?;
    terminal::log(&format!("ran     {}; nothing of it is cached", plan.name(id)));
    Ok(())
}

/// The kinds that call the user's function on one sample at a time.
const SAMPLED_KINDS: [&str; 3] = ["defense.python", "features.python", "obfuscate.python"];

/// Obtains the inputs of the node `id` as a run would, and returns the folder of each.
fn obtain_inputs(
    args: &args::OneStage,
    plan: &Plan,
    id: NodeId,
    store: &Store,
) -> Result<HashMap<NodeId, PathBuf>, Failure> {
    let inputs = plan[id].inputs().concat();
    if inputs.is_empty() {
        return Ok(HashMap::new());
    }
    let stages = inputs.iter().map(|&input| plan[input].stage().to_owned()).unique().collect_vec();
    let mut labels_by_axis = HashMap::<_, Vec<_>>::new();
    for (axis, label) in inputs.iter().flat_map(|&input| plan.labels(input)) {
        labels_by_axis.entry(axis).or_default().push(label);
    }
    // An input that is gathered has several labels on an axis, which then stays whole.
    let only = labels_by_axis.iter().filter(|(_, labels)| labels.iter().all_equal());
    let only = only.map(|(axis, labels)| format!("{axis}={}", labels[0])).collect();

    let input_plan = args.plan_others(&stages, only)?;
    pipe_engine::ensure_ready(&input_plan, store, args.options())?;
    let progress = Progress::new(&input_plan, store);
    let outcomes = pipe_engine::run(&input_plan, store, args.options(), None, &progress);
    if !outcomes.succeeded() {
        return Err(Failure::AlreadyReported);
    }
    let by_name: HashMap<_, _> = input_plan.ids().map(|id| (input_plan.name(id), id)).collect();
    let mut folders = HashMap::new();
    for input in inputs {
        let name = plan.name(input);
        let result = by_name.get(&name).and_then(|&planned| outcomes[planned].finished());
        let folder = result.and_then(|finished| finished.path.clone());
        folders.insert(input, folder.with_context(|| format!("cannot obtain {name}"))?);
    }
    Ok(folders)
}

/// Returns, for each stage in which the user's code has failed, the command that repeats the first
/// such failure.
pub fn commands_to_repeat(
    args: &args::Run,
    plan: &Plan,
    store: &Store,
    outcomes: &Outcomes,
) -> Vec<String> {
    // A node may also fail before its code starts, as for lack of memory. It then leaves no
    // attempt with that error.
    let failed_attempt = |id: NodeId| {
        let Outcome::Failed { key: Some(key), error, .. } = &outcomes[id] else { return None };
        let attempt = store.failure::<FailedAttempt>(*key).ok()??;
        (plan.runs_users_code(id) && error.contains(&attempt.error)).then_some((id, attempt))
    };
    let mut commands = Vec::new();
    for (id, attempt) in
        plan.ids().filter_map(failed_attempt).unique_by(|(id, _)| plan[*id].stage())
    {
        let manifest = args.experiment.manifest.display().to_string();
        let mut words = vec!["pipe".into(), "debug".into(), manifest, plan[id].stage().into()];
        words.extend(args.experiment.overrides_as_words());
        words.extend(args.cache.as_words());
        for (axis, label) in plan.labels(id) {
            words.extend(["--only".into(), format!("{axis}={label}")]);
        }
        if let Some(sample) = attempt.sample {
            words.extend(["--sample".into(), sample]);
        }
        let mut quoted = words.iter().map(|word| quote(&plan.public_argument(word)));
        commands.push(quoted.join(" "));
    }
    commands
}

/// Quotes a word for a shell. An equals sign alone needs no quotes, and would get them.
fn quote(word: &str) -> String {
    let quoted = shell_words::quote(word);
    let without_equals = word.replace('=', "");
    if shell_words::quote(&without_equals) == without_equals { word.into() } else { quoted.into() }
}
