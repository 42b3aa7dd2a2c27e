//! Asks the driver many questions at once. Each can take a millisecond, and a node has hundreds.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

const MOST_THREADS: usize = 64;

/// The answer for each of `items`, in their order.
pub fn map<T: Sync, A: Send + Sync>(items: &[T], ask: impl Fn(&T) -> A + Sync) -> Vec<A> {
    let answers: Vec<_> = items.iter().map(|_| OnceLock::new()).collect();
    let next = AtomicUsize::new(0);
    let work = || {
        while let at = next.fetch_add(1, Ordering::Relaxed)
            && at < items.len()
        {
            answers[at].get_or_init(|| ask(&items[at]));
        }
    };
    thread::scope(|scope| {
        // A quick driver has answered before many threads have started. Those that cannot start are done without.
        for _ in (1..items.len().min(MOST_THREADS)).take_while(|_| next.load(Ordering::Relaxed) < items.len())
        {
            let _ = thread::Builder::new().stack_size(1 << 20).spawn_scoped(scope, work);
        }
        work();
    });
    answers.into_iter().filter_map(OnceLock::into_inner).collect()
}
