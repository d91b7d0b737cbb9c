//! Checks the decoys that a user's obfuscator wrote, and merges them into the log. The users' own
//! queries come from the input, so that none can be lost or changed.
//!
//! The *users of interest* are those whose privacy is measured. The *attacker* is one more user,
//! who runs the obfuscator to have decoys to train on, and sends nothing else.

use anyhow::{Context, Result, bail, ensure};
use arrow_array::types::UInt32Type;
use itertools::{Itertools, izip};
use pipe_data::{Decoy, Provenance, Queries, Query, Timestamp};
use pipe_engine::Job;
use serde::Deserialize;

use super::arrow_file::{ArrowFile, cast_column};
use super::cast::{to_milliseconds, to_numbers, to_strings};

#[derive(Default, Deserialize)]
struct WrittenHeader {
    /// When the obfuscator starts.
    obfuscated_from: Option<Timestamp>,
}

/// Stores the input's log with the decoys in `file` as the job's output. The new log has the users
/// of interest, and then the attacker.
pub fn store(file: &ArrowFile, job: &Job) -> Result<()> {
    let logs = job.inputs_of::<Queries>()?.into_iter();
    let queries = logs.exactly_one().ok().context("decoys need one log among the `inputs`")?;
    let start = file.header::<WrittenHeader>()?.obfuscated_from;
    let start =
        start.context(r#"it needs the metadata `pipe`, as {"obfuscated_from": "2006-05-01"}"#)?;
    let (input_users, _) = queries.log.obfuscated(start)?;
    let decoys_by_user = read_decoys(file, &input_users, start)?;
    ensure!(
        !decoys_by_user[input_users.len()].is_empty(),
        "the attacker needs decoys of its own to learn from, in rows whose `user` is null"
    );
    queries.write_with_decoys(job, start, &decoys_by_user)
}

/// The decoys of each of `input_users`, which are rising positions in the input's log, and then
/// those of the attacker.
fn read_decoys(
    file: &ArrowFile,
    input_users: &[usize],
    start: Timestamp,
) -> Result<Vec<Vec<Query>>> {
    let attacker = input_users.len();
    let mut decoys_by_user = vec![Vec::new(); attacker + 1];
    let mut row_number = 0;
    for batch in file.batches()? {
        let batch = batch?;
        let users = cast_column(&batch, "user", to_numbers::<UInt32Type>)?;
        let texts = cast_column(&batch, "text", to_strings)?;
        let times = cast_column(&batch, "time", to_milliseconds)?;
        for (input_user, time, text) in izip!(&users, &times, &texts) {
            row_number += 1;
            let (Some(time), Some(text)) = (time.map(Timestamp), text) else {
                bail!("row {row_number} has no time, or no text");
            };
            let user = match input_user {
                None => attacker,
                Some(input_user) => {
                    // An earlier decoy would count as part of the user's history.
                    ensure!(time >= start, "row {row_number} comes before `obfuscated_from`");
                    let user = input_users.binary_search(&(input_user as usize)).ok();
                    user.with_context(|| format!("row {row_number} is not for a user of interest"))?
                }
            };
            let decoy = Some(Decoy { burst: false, provenance: Provenance::Program });
            decoys_by_user[user].push(Query { user: user as u32, time, text: text.into(), decoy });
        }
    }
    Ok(decoys_by_user)
}
