//! The layouts of query logs, and how to tell them apart.

use std::io::Read;

use anyhow::Result;
use pipe_files::Member;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::columns::Columns;
use super::{lines, table};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Format {
    /// AnonID, Query and QueryTime, and perhaps ItemRank and ClickURL, with or without a header.
    Aol,
    /// CSV or TSV whose header names a user, a query and a time.
    Table,
    /// JSON Lines with such names.
    JsonLines,
    /// A user, a time such as 970916105432 and a query, between tabs.
    Excite,
    /// Sogou's of 2008, with times of day, queries in brackets and GBK text.
    #[serde(rename = "sogou-2008")]
    Sogou2008,
    /// Sogou's of 2011.
    #[serde(rename = "sogou-2011")]
    Sogou2011,
    /// Google's `MyActivity.json`. Each file is one user.
    Takeout,
    /// TrackMeNot's `tmn_log.txt`. Each file is one user.
    TrackmenotClassic,
    /// TrackMeNot's `logs_tmn`, as JSON. Each file is one user.
    TrackmenotModern,
    /// A label such as `sensitive` and a query, to train a classifier of queries on. Each label
    /// stands as a user. It is never recognised.
    Labelled,
}

impl Format {
    pub fn recognise(file: &Member, columns: &Columns) -> Result<Option<Self>> {
        let mut head = Vec::new();
        // Reading the whole will meet the same fault, and knows where.
        file.lines(encoding_rs::UTF_8)?.take(1 << 16).read_to_end(&mut head).ok();
        let head = String::from_utf8_lossy(&head);
        let first = head.trim_start().split(['\n', '\r']).next().unwrap_or_default();
        let fields = Vec::from_iter(first.split('\t'));
        let digits = |field: &str, count| {
            field.len() == count && field.bytes().all(|byte| byte.is_ascii_digit())
        };
        let is_json = first.starts_with(['[', '{']) || first.starts_with("\"[");
        let header = pipe_files::find_header(&head, |names| {
            columns.find(names).map(|_| names.iter().any(|name| name == "anonid"))
        });
        Ok(Some(match fields[..] {
            _ if head.lines().any(lines::is_decoy) => Self::TrackmenotClassic,
            _ if head.contains("\"logs_tmn\"") => Self::TrackmenotModern,
            _ if first.starts_with('{') => Self::JsonLines,
            _ if is_json && head.contains("\"products\"") => Self::Takeout,
            _ if is_json && head.contains("\"engine") => Self::TrackmenotModern,
            _ if header.is_some_and(|(_, is_aol)| is_aol) => Self::Aol,
            _ if header.is_some() => Self::Table,
            [_, time, _] if digits(time, 12) => Self::Excite,
            [time, _, _, _, ..] if digits(time, 14) => Self::Sogou2011,
            [time, _, _, _, ..] if digits(&time.replace(':', ""), 6) && time.len() == 8 => {
                Self::Sogou2008
            }
            _ if head.lines().any(|line| table::aol_delimiter(line).is_some()) => Self::Aol,
            _ => return Ok(None),
        }))
    }
}
