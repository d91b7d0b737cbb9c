//! `pipe stages`, the reference for stage kinds. All its text comes from the doc comments of the
//! stages' structs and their fields.

use itertools::Itertools;
use pipe_engine::{Diagnostic, Kind, Param, Registry, suggest};

use crate::failure::Failure;
use crate::registry::registry;
use crate::terminal::{self, wrap_after};

const MARKDOWN_INTRODUCTION: &str = "# Stage reference\n\n\
    This is the output of `pipe stages --markdown`. Every stage also takes `after` and `at`. A key \
    marked † is no\npart of a node's cache key.";

const MARKDOWN_TABLE_HEADER: &str = "| Key | Takes | Default | Meaning |\n|---|---|---|---|";
const MARKDOWN_WIDTH: usize = 110;

const INDENT: &str = "    ";

/// Describes the kind `name` with its parameters, or lists all kinds if none is named.
pub fn stages(name: Option<&str>) -> Result<(), Failure> {
    let registry = registry();
    let Some(name) = name else { return Ok(terminal::print(&list_kinds(&registry))?) };
    let Some(kind) = registry.get(name) else {
        let hint = suggest(name, registry.kinds().map(|kind| kind.name));
        return Err(Diagnostic::new(format!("unknown kind `{name}`")).hint(hint).into());
    };
    Ok(terminal::print(&describe_kind(kind))?)
}

fn list_kinds(registry: &Registry) -> String {
    let line_of = |kind: &Kind| wrap_after(&format!("{:24}", kind.name), kind.summary());
    let list = registry.kinds().map(line_of).join("\n");
    format!("{list}\n\n`pipe stages KIND` describes one, with its parameters.")
}

fn describe_kind(kind: &Kind) -> String {
    let heading = format!("{} makes {}", kind.name, kind.output);
    let mut paragraphs = vec![heading, terminal::wrap(&kind.doc)];
    paragraphs.extend(kind.params.iter().map(describe_parameter));
    paragraphs.join("\n\n")
}

/// Describes a parameter, with each of its choices, or each of its keys if it is a table.
fn describe_parameter(param: &Param) -> String {
    let default = match &param.default {
        Some(default) => format!("default {default}"),
        None if param.required => "required".to_owned(),
        None => "optional".to_owned(),
    };
    let mut lines = vec![
        wrap_after(&format!("{}: ", param.name), &format!("{}; {default}", param.ty)),
        wrap_after(INDENT, &param.doc),
    ];
    for (choice, doc) in param.ty.choices() {
        lines.push(wrap_after(&format!("{INDENT}{choice}: "), doc));
    }
    for key in param.ty.keys() {
        lines.push(textwrap::indent(&describe_parameter(key), INDENT));
    }
    lines.join("\n")
}

/// Prints the contents of `docs/reference/stages.md`.
pub fn markdown() -> Result<(), Failure> {
    let mut paragraphs = vec![MARKDOWN_INTRODUCTION.to_owned()];
    for kind in registry().kinds() {
        let mut table = vec![MARKDOWN_TABLE_HEADER.to_owned()];
        for param in kind.params.iter().filter(|param| !param.is_of_every_kind()) {
            add_markdown_rows(&mut table, &param.name, param);
        }
        paragraphs.extend([
            format!("## `{}`", kind.name),
            textwrap::fill(&kind.doc, MARKDOWN_WIDTH),
            format!("It makes {}.", kind.output),
            table.join("\n"),
        ]);
    }
    Ok(terminal::print(&paragraphs.join("\n\n"))?)
}

/// Adds a row for `param`, whose dotted name is `path`, and rows for its keys if it is a table.
fn add_markdown_rows(table: &mut Vec<String>, path: &str, param: &Param) {
    let mark = if param.resource { " †" } else { "" };
    let default = match &param.default {
        Some(default) => format!("`{default}`"),
        None if param.required => "required".to_owned(),
        None => String::new(),
    };
    let mut meaning = param.doc.clone();
    for (choice, doc) in param.ty.choices() {
        meaning += &format!(" `{choice}`: {doc}");
    }
    let meaning = meaning.replace('|', "\\|");
    table.push(format!("| `{path}`{mark} | {} | {default} | {meaning} |", param.ty));
    for key in param.ty.keys() {
        add_markdown_rows(table, &format!("{path}.{}", key.name), key);
    }
}
