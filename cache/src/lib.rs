//! A content-addressed store of folders. It knows nothing of stages.
//!
//! A *key* is the digest of all that a computation depends on. A *blob* is a read-only folder that
//! holds an output, and is named by the digest of its content. A [`Record`] maps a key to its blob.
//!
//! Many processes may use one cache at once. A [`Claim`] keeps two of them from computing the same
//! key, and a lease keeps `gc` from deleting a blob that a run relies on. `docs/design/leases.md`
//! gives the reasons, and `docs/reference/formats.md` describes the layout.

mod access;
mod by_products;
mod check;
mod claim;
mod digest;
mod files;
mod gc;
mod layout;
mod lease;
mod mount;
mod runs;
mod snapshot;
mod store;
mod upkeep;

pub use access::{keep_users_umask, outside_the_cache};
pub use by_products::{RECEIPT, RUN_RECORD, is_by_product, users_files};
pub use check::BlobState;
pub use claim::Claim;
pub use digest::Digest;
pub use files::{is_transient, write_atomically};
pub use gc::{BlobUses, Limits};
pub use mount::Mount;
pub use runs::StoredRun;
pub use snapshot::Snapshot;
pub use store::{Record, Store};
pub use upkeep::{Tally, Usage};
