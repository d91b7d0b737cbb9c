//! `pipe stages`.

use itertools::Itertools;
use pipe_engine::{Kind, Param, Problem, Type, suggest};

use crate::{Failure, terminal};

pub fn stages(kind: Option<&str>) -> Result<(), Failure> {
    let registry = crate::registry();
    let text = match kind {
        None => list(registry.kinds()),
        Some(name) => describe(registry.get(name).ok_or_else(|| {
            let hint = suggest(name, registry.kinds().map(|kind| kind.name));
            Problem::new(format!("unknown kind `{name}`")).hint(hint)
        })?),
    };
    Ok(terminal::print(&text)?)
}

fn list<'a>(kinds: impl Iterator<Item = &'a Kind>) -> String {
    let mut lines = kinds.map(|kind| terminal::hang(&format!("{:22}", kind.name), kind.summary()));
    lines.join("\n") + "\n\n`pipe stages KIND` describes one, with its parameters."
}

fn describe(kind: &Kind) -> String {
    let heading = format!("{} makes {}\n\n{}", kind.name, kind.output, terminal::wrap(&kind.doc));
    [heading].into_iter().chain(kind.params.iter().map(param)).join("\n\n")
}

fn param(param: &Param) -> String {
    let need = match &param.default {
        Some(default) => format!("default {default}"),
        None if param.required => "required".to_owned(),
        None => "optional".to_owned(),
    };
    let mut lines = vec![
        terminal::hang(&format!("{}: ", param.name), &format!("{}; {need}", param.ty)),
        terminal::hang("    ", &param.doc),
    ];
    match &param.ty {
        Type::Choice(words) => {
            lines.extend(
                words.iter().map(|(word, doc)| terminal::hang(&format!("    {word}: "), doc)),
            );
        }
        Type::List(item) => {
            let keys = if let Type::Table(keys) = &**item { &keys[..] } else { &[] };
            lines.extend(keys.iter().map(|key| textwrap::indent(&self::param(key), "    ")));
        }
        _ => {}
    }
    lines.join("\n")
}
