//! Runs tasks on several threads.
//!
//! Callers cut their work into tasks without regard to the number of threads, and no task reads what another
//! writes. That is what makes results the same, bit for bit, on any number of threads.

use std::{mem, num::NonZeroUsize, process, sync::Arc};

use parking_lot::Mutex;
use rayon::{ThreadPool, ThreadPoolBuilder, slice::ParallelSliceMut};
use sparsefold_core::{Result, invalid};

/// The pool that was used last, and the process that started it.
#[derive(Default)]
pub struct Threads(Mutex<Option<(u32, NonZeroUsize, Arc<ThreadPool>)>>);

impl Threads {
    /// A team of `count` threads.
    pub fn team(&self, count: NonZeroUsize) -> Result<Team> {
        if count.get() == 1 {
            return Ok(Team(None));
        }
        let mut last = self.0.lock();
        forget_inherited(&mut last);
        if let Some((.., pool)) = last.as_ref().filter(|(_, threads, _)| *threads == count) {
            return Ok(Team(Some(pool.clone())));
        }
        let builder = ThreadPoolBuilder::new().num_threads(count.get());
        let pool = builder.thread_name(|number| format!("sparsefold-{number}")).build().map_err(|error| {
            invalid!("could not start {count} threads: {error}; ask for fewer, as with SPARSEFOLD_THREADS")
        })?;
        Ok(Team(Some(last.insert((process::id(), count, Arc::new(pool))).2.clone())))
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
pub struct Team(Option<Arc<ThreadPool>>);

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
        match &self.0 {
            Some(pool) if values.len() >= LEAST_TO_SHARE => pool.install(|| values.par_sort_unstable()),
            _ => values.sort_unstable(),
        }
    }

    fn run(&self, most: usize, worker: impl Fn() + Sync) {
        match &self.0 {
            Some(pool) if most > 1 => pool.in_place_scope(|scope| {
                for _ in 1..most.min(pool.current_num_threads()) {
                    scope.spawn(|_| worker());
                }
                worker();
            }),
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
