//! Runs tasks on several threads.
//!
//! Callers cut their work into tasks without regard to the number of threads, and no task reads what another
//! writes. That is what makes results the same, bit for bit, on any number of threads.

use std::{
    mem,
    num::NonZeroUsize,
    process,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
};

use parking_lot::Mutex;
use rayon::{ThreadPool, ThreadPoolBuilder};
use sparsefold_core::{Result, invalid};

use crate::openmp::OpenMp;

/// The pool that was used last, and the process that started it.
#[derive(Default)]
pub struct Threads(Mutex<Option<(u32, NonZeroUsize, Arc<ThreadPool>)>>);

impl Threads {
    /// A team of `count` threads: OpenMP's if that is wanted and possible, and else the pool's.
    pub fn team(&self, count: NonZeroUsize, wants_openmp: bool) -> Result<Team> {
        if count.get() == 1 {
            return Ok(Team::Alone);
        }
        if let Some(runtime) = wants_openmp.then(OpenMp::find).flatten() {
            return Ok(Team::OpenMp(runtime, count));
        }
        let mut last = self.0.lock();
        forget_inherited(&mut last);
        if let Some((.., pool)) = last.as_ref().filter(|(_, threads, _)| *threads == count) {
            return Ok(Team::Pool(pool.clone()));
        }
        let builder = ThreadPoolBuilder::new().num_threads(count.get());
        let pool = builder.thread_name(|number| format!("sparsefold-{number}")).build().map_err(|error| {
            invalid!("could not start {count} threads: {error}; ask for fewer, as with SPARSEFOLD_THREADS")
        })?;
        Ok(Team::Pool(last.insert((process::id(), count, Arc::new(pool))).2.clone()))
    }
}

/// A forked child has none of its parent's threads, and dropping their pool could wait for their locks.
fn forget_inherited(last: &mut Option<(u32, NonZeroUsize, Arc<ThreadPool>)>) {
    mem::forget(last.take_if(|(owner, ..)| *owner != process::id()));
}

impl Drop for Threads {
    fn drop(&mut self) {
        forget_inherited(self.0.get_mut());
    }
}

/// The threads of one operation. The calling thread is one of them.
pub enum Team {
    Alone,
    Pool(Arc<ThreadPool>),
    OpenMp(OpenMp, NonZeroUsize),
}

impl Team {
    /// Does every task.
    pub fn for_each<T>(&self, tasks: impl ExactSizeIterator<Item = T> + Send, work: impl Fn(T) + Sync) {
        let tasks = Queue::new(tasks);
        self.run(tasks.len, || std::iter::from_fn(|| tasks.next()).for_each(&work));
    }

    /// Does every task, unless one fails. Each thread keeps one scratch value for all its tasks.
    pub fn try_for_each<T, S>(
        &self,
        tasks: impl ExactSizeIterator<Item = T> + Send,
        scratch: impl Fn() -> Result<S> + Sync,
        work: impl Fn(&mut S, T) -> Result<()> + Sync,
    ) -> Result<()> {
        let (tasks, outcome) = (Queue::new(tasks), Mutex::new(Ok(())));
        self.run(tasks.len, || {
            let drain = |mut scratch| {
                std::iter::from_fn(|| tasks.next()).try_for_each(|task| work(&mut scratch, task))
            };
            if let Err(error) = scratch().and_then(drain) {
                *outcome.lock() = Err(error);
            }
        });
        outcome.into_inner()
    }

    /// Sorts values, of which the equal ones must be identical.
    pub fn sort<T: Ord + Send>(&self, values: &mut [T]) {
        const LEAST_TO_SHARE: usize = 1 << 14;
        let mut parts = vec![values];
        while parts.len() < self.len() && parts[0].len() >= LEAST_TO_SHARE {
            self.for_each(parts.iter_mut(), |part| _ = part.select_nth_unstable(part.len() / 2));
            parts = parts
                .into_iter()
                .flat_map(|part| <[_; 2]>::from(part.split_at_mut(part.len() / 2)))
                .collect();
        }
        self.for_each(parts.into_iter(), <[T]>::sort_unstable);
    }

    fn len(&self) -> usize {
        match self {
            Self::Alone => 1,
            Self::Pool(pool) => pool.current_num_threads(),
            Self::OpenMp(_, count) => count.get(),
        }
    }

    /// Runs `worker` once on each thread, but on no more than `most`.
    fn run(&self, most: usize, worker: impl Fn() + Sync) {
        match self {
            Self::Pool(pool) if most > 1 => pool.in_place_scope(|scope| {
                for _ in 1..most.min(self.len()) {
                    scope.spawn(|_| worker());
                }
                worker();
            }),
            // Asked for fewer threads, the runtime would end the others and have to start them again.
            Self::OpenMp(runtime, count) if most > 1 => {
                let started = AtomicUsize::new(0);
                runtime.run(*count, || {
                    if started.fetch_add(1, Ordering::Relaxed) < most {
                        worker();
                    }
                });
            }
            _ => worker(),
        }
    }
}

/// Hands out tasks in order, so that threads finish together however unequal the tasks are.
struct Queue<I> {
    tasks: Mutex<I>,
    len: usize,
}

impl<I: ExactSizeIterator> Queue<I> {
    fn new(tasks: I) -> Self {
        Self { len: tasks.len(), tasks: Mutex::new(tasks) }
    }

    fn next(&self) -> Option<I::Item> {
        self.tasks.lock().next()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_team_sorts() {
        for (count, len) in [(1, 100), (2, 0), (2, 50_001), (7, 200_003)] {
            let mut values = Vec::from_iter((0..len).map(|number: u64| number * number % 10_007));
            let mut expected = values.clone();
            expected.sort_unstable();
            Threads::default().team(NonZeroUsize::new(count).unwrap(), false).unwrap().sort(&mut values);
            assert!(values == expected, "{count} threads");
        }
    }
}
