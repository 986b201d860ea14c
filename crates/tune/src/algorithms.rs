//! Which of a BLAS library's algorithms computes each product.

use std::{sync::Arc, time::Duration};

use parking_lot::RwLock;
use rustc_hash::FxHashMap;
use sparsefold_core::{DeviceInfo, ExecutionContext, Gemm, Result, invalid};

use crate::{AlgorithmRecord, Entry, Origin, Settings, search::MARGIN, store::Store};

const ROUNDS: usize = 3;

/// One way in which a library computes a product.
#[derive(Clone, Debug)]
pub struct Algorithm {
    /// What tells it from the others.
    pub settings: Settings,
    /// The bytes of workspace that it needs.
    pub workspace: usize,
    /// The library's own description of it.
    pub handle: Arc<[u64]>,
}

/// A product's bucket, and whether the policy uses the database and is deterministic.
type Key = (Gemm, [bool; 2]);

/// Chooses and remembers the algorithms of one library on one device.
///
/// A record counts only if the library offers such an algorithm for that product today.
pub struct Algorithms {
    device: DeviceInfo,
    library: String,
    store: Store,
    choices: RwLock<FxHashMap<Key, (Algorithm, Origin)>>,
}

impl Algorithms {
    /// For the library with this name and version. It reads no file yet.
    pub fn new(device: &DeviceInfo, library: &str) -> Result<Self> {
        Ok(Self {
            device: device.clone(),
            library: library.into(),
            store: Store::new()?,
            choices: RwLock::default(),
        })
    }

    /// The algorithm for a product's bucket: from memory, a search, the database or else the library's heuristic.
    ///
    /// `offered` lists the library's algorithms for a product, the heuristic's first, and `time` times one on
    /// the caller's operands.
    pub fn choose(
        &self,
        context: &ExecutionContext,
        gemm: &Gemm,
        offered: &dyn Fn(&Gemm) -> Result<Vec<Algorithm>>,
        time: &dyn Fn(&Algorithm) -> Result<Duration>,
    ) -> Result<Algorithm> {
        let (policy, bucket) = (context.policy(), gemm.bucket());
        let key = (bucket, [policy.database, policy.deterministic]);
        if let Some((algorithm, origin)) = self.choices.read().get(&key)
            && !self.store.wants_search(context, *origin)
        {
            return Ok(algorithm.clone());
        }
        let offered = offered(&bucket)?;
        let first =
            offered.first().ok_or_else(|| invalid!("{} has no algorithm for {gemm}", self.library))?;
        let records =
            self.store.read(policy, |database| database.find_algorithm(&self.device, &self.library, &bucket));
        let stored = offered
            .iter()
            .find(|algorithm| records.iter().any(|record| record.settings() == algorithm.settings));
        let mut choice = stored.map_or((first, Origin::Heuristic), |algorithm| (algorithm, Origin::Database));
        if self.store.wants_search(context, choice.1) {
            let (winner, best) = race(&offered, choice.0, time)?;
            let record = AlgorithmRecord::new(&self.device, &self.library, &bucket, winner, best);
            self.store.save(policy, &[Entry::Algorithm(record)]);
            choice = (winner, Origin::Search);
        }
        self.choices.write().insert(key, (choice.0.clone(), choice.1));
        Ok(choice.0.clone())
    }
}

/// Times the algorithms in turns. One that suits the bucket may still refuse the product itself.
fn race<'a>(
    offered: &'a [Algorithm],
    incumbent: &'a Algorithm,
    time: &dyn Fn(&Algorithm) -> Result<Duration>,
) -> Result<(&'a Algorithm, Duration)> {
    let turns = offered.iter().cycle().take(ROUNDS * offered.len());
    let timed = turns.filter_map(|algorithm| Some((algorithm, time(algorithm).ok()?)));
    let best = timed.min_by_key(|(algorithm, time)| {
        time.mul_f64(if algorithm.settings == incumbent.settings { MARGIN } else { 1.0 })
    });
    best.map_or_else(|| Ok((incumbent, time(incumbent)?)), Ok)
}
