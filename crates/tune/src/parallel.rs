//! Compiling on all processors.

use std::{
    sync::{
        OnceLock,
        atomic::{AtomicUsize, Ordering},
    },
    thread,
};

/// Does the work for each job. They start in their order, on threads that end with the call.
pub(crate) fn map<J: Sync, T: Send + Sync>(jobs: &[J], work: impl Fn(&J) -> T + Sync) -> Vec<T> {
    let (results, next) = (Vec::from_iter(jobs.iter().map(|_| OnceLock::new())), AtomicUsize::new(0));
    let worker = || {
        let numbers = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
        for number in numbers.take_while(|&number| number < jobs.len()) {
            results[number].get_or_init(|| work(&jobs[number]));
        }
    };
    thread::scope(|scope| {
        for _ in 1..thread::available_parallelism().map_or(1, usize::from).min(jobs.len()) {
            // Compilers recurse deeply. A thread that does not start leaves its share to the others.
            _ = thread::Builder::new().stack_size(16 << 20).spawn_scoped(scope, worker);
        }
        worker();
    });
    results.into_iter().filter_map(OnceLock::into_inner).collect()
}
