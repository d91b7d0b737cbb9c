//! A content-addressed store of folders. It knows nothing of stages.
//!
//! A [`Record`] maps a key to the digest of an output, and a blob is the read-only folder with
//! that digest. `docs/formats.md` describes the layout.

mod digest;
mod snapshot;
mod store;

pub use digest::Digest;
pub use snapshot::Snapshot;
pub use store::{Claim, Lookup, Record, Store, write_atomically};
