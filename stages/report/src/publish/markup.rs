//! Writing text into the names of files, Markdown and LaTeX.
//!
//! Labels and titles come from users' manifests and data, so each format escapes them.

use anyhow::Result;
use itertools::Itertools;
use minijinja::{Environment, Value};

const MAX_SLUG_LENGTH: usize = 80;

/// Reduces `name` to lower-case words and hyphens, which are safe in a file's name on any system
/// and in LaTeX.
pub fn slug(name: &str) -> String {
    let words = name.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    words.map(str::to_ascii_lowercase).join("-").chars().take(MAX_SLUG_LENGTH).collect()
}

/// Fills a Markdown or LaTeX `template`, which has the filters `markdown`, `latex` and
/// `latex_lines`.
pub fn render(template: &str, variables: &Value) -> Result<Vec<u8>> {
    let mut environment = Environment::new();
    environment.add_filter("markdown", escape_markdown);
    environment.add_filter("latex", escape_latex);
    environment.add_filter("latex_lines", latex_lines);
    Ok((environment.render_str(template, variables)? + "\n").into())
}

/// Joins a title and its notes into one caption.
pub fn caption(title: &str, notes: &[String]) -> String {
    let ending = if title.ends_with(['.', '?', '!']) { "" } else { "." };
    [format!("{title}{ending}")].iter().chain(notes).join(" ")
}

/// Escapes the text of a table's cell, and stacks its lines if it has several. `placement` is the
/// arguments of the inner `tabular`.
fn latex_lines(text: &str, placement: &str) -> String {
    let lines = text.lines().map(escape_latex).join(r"\\");
    if text.contains('\n') {
        format!(r"\begin{{tabular}}{placement}{lines}\end{{tabular}}")
    } else {
        lines
    }
}

fn escape_markdown(text: &str) -> String {
    let mut escaped = String::new();
    for c in text.chars() {
        if r"\`*_[]<>|&~$".contains(c) {
            escaped.push('\\');
        }
        escaped.push(if c.is_control() { ' ' } else { c });
    }
    escaped
}

/// Escapes text for LaTeX. The crates that do this leave `<`, `>` and `|`, which LaTeX's default
/// font shows as other characters.
fn escape_latex(text: &str) -> String {
    let mut escaped = String::new();
    for c in text.chars() {
        match c {
            '#' | '$' | '%' | '&' | '_' | '{' | '}' => escaped.extend(['\\', c]),
            // At the start of a row, these would be read as options of the line break before it.
            '[' | ']' | '*' => escaped.extend(['{', c, '}']),
            '\\' => escaped += r"\textbackslash{}",
            '~' => escaped += r"\textasciitilde{}",
            '^' => escaped += r"\textasciicircum{}",
            '<' => escaped += r"\textless{}",
            '>' => escaped += r"\textgreater{}",
            '|' => escaped += r"\textbar{}",
            '±' => escaped += r"$\pm$",
            '–' => escaped += "--",
            '→' => escaped += r"$\rightarrow$",
            '†' => escaped += r"$^\dagger$",
            '‡' => escaped += r"$^\ddagger$",
            _ if c.is_control() => escaped.push(' '),
            _ => escaped.push(c),
        }
    }
    escaped
}
