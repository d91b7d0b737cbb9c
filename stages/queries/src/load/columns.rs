//! Which of a table's named columns hold the user, the query and the time.

use anyhow::{Error, anyhow};
use pipe_files::plain_name;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

const USERS: [&str; 8] =
    ["anonid", "userid", "user", "uid", "username", "clientid", "participant", "participantid"];
const QUERIES: [&str; 7] =
    ["query", "querytext", "searchquery", "searchterm", "searchterms", "q", "text"];
const TIMES: [&str; 6] = ["querytime", "timestamp", "datetime", "time", "ts", "date"];

#[derive(Default, Serialize, Deserialize, JsonSchema)]
pub struct Columns {
    /// The column of users, if its name is not a usual one. Case and punctuation do not matter.
    user_column: Option<String>,
    /// That of queries.
    query_column: Option<String>,
    /// That of times.
    time_column: Option<String>,
}

/// Where they are in a row.
#[derive(Clone, Copy, Debug)]
pub struct Places {
    pub user: usize,
    pub query: usize,
    pub time: usize,
    /// Where the date has a column of its own.
    pub date: Option<usize>,
}

impl Places {
    pub const AOL: Self = Self { user: 0, query: 1, time: 2, date: None };
}

impl Columns {
    /// `names` are plain already.
    pub fn find(&self, names: &[String]) -> Option<Places> {
        let place = |name: &str| names.iter().position(|own| own == name);
        let find = |given: &Option<String>, usual: &[&str]| match given {
            Some(name) => place(&plain_name(name)),
            None => usual.iter().find_map(|name| place(name)),
        };
        let (user, query) = (find(&self.user_column, &USERS)?, find(&self.query_column, &QUERIES)?);
        let time = find(&self.time_column, &TIMES)?;
        Some(Places { user, query, time, date: place("date").filter(|&date| date != time) })
    }

    /// It does not say what was found, since a line that is no header is someone's query.
    pub fn missing() -> Error {
        anyhow!(
            "expected columns named such as user, query and time; `user_column`, `query_column` and \
             `time_column` name others, and `format` another layout"
        )
    }
}
