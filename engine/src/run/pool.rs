//! The machine's cores, lent to running nodes.

use std::sync::{Condvar, Mutex};

use crate::Threads;

/// The cores that this process may use.
pub fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

/// The bytes of memory that this process may use: the machine's, or its cgroup's.
pub fn memory() -> u64 {
    let mut system = sysinfo::System::new();
    system.refresh_memory();
    system.cgroup_limits().map_or(system.total_memory(), |limits| limits.total_memory)
}

pub(super) struct Pool {
    /// What one core weighs, and what one node on the shared thread pool does. With more jobs
    /// than cores such nodes count for less than a core, so that all those jobs fit.
    core: usize,
    shared: usize,
    capacity: usize,
    free: Mutex<usize>,
    returned: Condvar,
}

/// Cores that go back to the pool when this is dropped.
pub(super) struct Reservation<'a> {
    pool: &'a Pool,
    weight: usize,
}

impl Pool {
    pub fn new(jobs: usize) -> Self {
        let (core, shared) = (jobs.max(cores()), cores());
        Self {
            core,
            shared,
            capacity: core * cores(),
            free: Mutex::new(core * cores()),
            returned: Condvar::new(),
        }
    }

    /// Waits until the cores are free. Asking for more than there are gets them all.
    pub fn reserve(&self, threads: Threads) -> Reservation<'_> {
        let weight = match threads {
            Threads::Shared => self.shared,
            Threads::Own(threads) => threads.saturating_mul(self.core).min(self.capacity),
        };
        let free = self.free.lock().expect("nothing panics under this lock");
        let free = self.returned.wait_while(free, |free| *free < weight);
        *free.expect("nothing panics under this lock") -= weight;
        Reservation { pool: self, weight }
    }
}

impl Drop for Reservation<'_> {
    fn drop(&mut self) {
        *self.pool.free.lock().expect("nothing panics under this lock") += self.weight;
        self.pool.returned.notify_all();
    }
}
