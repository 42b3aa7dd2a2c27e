//! Refuses a report that outgrows a limit on memory, such as `ulimit -v`. A failed allocation would abort.

use super::UsageError;
use fnv::FnvHashMap;
use std::hash::Hash;

/// Enough to read the longest line, and to print the longest row or a block of the table.
const SPARE: usize = 48 << 20;
/// A check costs two system calls, so one is made only after this much growth.
const CHECK_EVERY: usize = 256 << 10;

/// Makes sure, while something grows, that `SPARE` bytes are left.
#[derive(Default)]
pub struct Headroom {
    unchecked: usize,
}

impl Headroom {
    /// Notes that `bytes` more are now in use. `needed_later` bytes must be left on top of the spare ones.
    pub fn used(&mut self, bytes: usize, needed_later: usize) -> Result<(), UsageError> {
        self.unchecked += bytes;
        if self.unchecked >= CHECK_EVERY {
            self.unchecked = 0;
            let mut trial = Vec::<u8>::new();
            trial.try_reserve_exact(SPARE + needed_later).map_err(|_| UsageError::OutOfMemory)?;
            // Or the compiler would drop an allocation that nothing uses.
            std::hint::black_box(trial);
        }
        Ok(())
    }

    /// Makes room in `table` for one more entry.
    pub fn grow<'a, K: Eq + Hash, V>(
        &mut self,
        table: &'a mut FnvHashMap<K, V>,
    ) -> Result<&'a mut FnvHashMap<K, V>, UsageError> {
        let before = table.capacity();
        table.try_reserve(1).map_err(|_| UsageError::OutOfMemory)?;
        self.used((table.capacity() - before) * size_of::<(K, V)>(), 0)?;
        Ok(table)
    }
}
