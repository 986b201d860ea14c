//! Compiles the kernels of some work side by side, before the work runs.
//!
//! The work is first done as a *dry run*, on a GPU that is not there but has the real one's target and plans. That
//! computes nothing, and shows which programs the work asks for. The real run then chooses its plans as it always does,
//! so a wrong forecast costs time and never changes a result.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use sparsefold_core::{
    Compile, DType, Op, Result, Role, Rule, Search, Selector, Sites,
    ops::{Inputs, reach::Reach},
};
use sparsefold_gpu::{Absent, Program, Programmable};

use crate::Device;

/// Work for a device, on the sites of its input.
type Work<'a> = &'a dyn Fn(&Device, &Sites) -> Result<()>;

/// What makes a device the stand-in for another.
pub(crate) struct DryRun {
    /// The device whose plans it takes, and whose tensors it may be given.
    pub(crate) real: Device,
    absent: Absent,
    /// Whether it has had to guess the rows of any sites.
    has_guessed: AtomicBool,
}

/// The same sites on the CPU, which can count the rows that follow from them and needs no kernel for that.
struct OnCpu(Sites);

impl Device {
    /// Compiles, on all processors, the kernels that `work` needs on these sites and that are neither loaded nor cached.
    ///
    /// `work` is shown another device and sites of that device, up to twice. It may give that device the tensors of
    /// this one, but no other sites, and its results mean nothing. Whatever fails is left for the real run to report.
    /// If kernels are missing and the work makes sites, this waits for the stream.
    #[doc(hidden)]
    pub fn compile_ahead(&self, sites: &Sites, work: Work<'_>) {
        let context = self.context();
        let may_compile = context.policy().compile == Compile::Anything && !context.is_capturing();
        let Some(gpu) = self.programmable().filter(|_| may_compile) else { return };
        if let Err(error) = self.missing_programs(gpu, sites, work).and_then(|all| gpu.load_all(&all)) {
            tracing::debug!("kernels are left to their first use, because {error}");
        }
    }

    /// Plans depend on rows. Counting those takes time, which a process that finds its kernels in the cache is spared.
    fn missing_programs(
        &self,
        gpu: &dyn Programmable,
        sites: &Sites,
        work: Work<'_>,
    ) -> Result<Vec<Program>> {
        let (missing, has_guessed) = self.run_dry(gpu, sites, None, work)?;
        if missing.is_empty() || !has_guessed || sites.rows() > MOST_COUNTED {
            return Ok(missing);
        }
        let on_cpu = Sites::new(Self::open(Selector::CPU)?.fetch(self, sites.coords())?, *sites.grid())?;
        Ok(self.run_dry(gpu, sites, Some(on_cpu), work)?.0)
    }

    /// The missing programs that the work asks for, and whether any rows were guessed.
    fn run_dry(
        &self,
        gpu: &dyn Programmable,
        sites: &Sites,
        on_cpu: Option<Sites>,
        work: Work<'_>,
    ) -> Result<(Vec<Program>, bool)> {
        let Some(absent) = gpu.absent_twin() else { return Ok((Vec::new(), false)) };
        let dry_run =
            DryRun { real: self.clone(), absent: absent.clone(), has_guessed: AtomicBool::new(false) };
        let device = self.stand_in(absent, dry_run).with_policy(|policy| {
            (policy.search, policy.search_locked, policy.failure_dir) = (Search::Off, true, None);
        });
        let coords = device.context().allocate(Role::Rulebook, DType::I32, sites.coords().shape())?;
        // SAFETY: no kernel will read them.
        let twin = unsafe { Sites::derive(coords, *sites.grid(), sites.is_distinct(), None)? };
        DryRun::remember(&twin, on_cpu)?;
        if let Err(error) = work(&device, &twin) {
            tracing::debug!("later kernels are left to their first use, because {error}");
        }
        let has_guessed = device.dry_run().is_some_and(|dry_run| dry_run.has_guessed.load(Relaxed));
        Ok((gpu.missing(device.compiler()?.programs())?, has_guessed))
    }
}

/// The CPU counts no more rows than this. Plans seldom change beyond it, and counting would take longer than compiling.
const MOST_COUNTED: usize = 1 << 21;

impl DryRun {
    /// Has an operation that is about to make sites find as many rows as it really would, or else as many as it reads.
    ///
    /// It returns those sites on the CPU, if they were counted there.
    pub(crate) fn foresee(&self, op: &Op, inputs: &Inputs<'_>) -> Result<Option<Sites>> {
        let read = inputs.sites.iter().map(|sites| sites.rows()).sum::<usize>();
        let may_count = match op {
            Op::Reach(Reach { rule: Rule::Transposed, window, .. }) => {
                read * window.offsets() <= MOST_COUNTED
            }
            // What depends on values cannot be foreseen.
            _ => inputs.tensors.is_empty() && read <= MOST_COUNTED,
        };
        let on_cpu = |sites: &&Sites| sites.derived().get::<OnCpu>().map(|twin| twin.0.clone());
        let counted = match inputs.sites.iter().map(on_cpu).collect::<Option<Vec<_>>>().filter(|_| may_count)
        {
            Some(parts) => {
                Device::open(Selector::CPU)?.run(op, Inputs::default().on(&Vec::from_iter(&parts)))?.sites
            }
            None => None,
        };
        self.has_guessed.fetch_or(counted.is_none(), Relaxed);
        self.absent.set_rows(counted.as_ref().map_or(read, Sites::rows).try_into().unwrap_or(u32::MAX));
        Ok(counted)
    }

    /// Keeps what [`foresee`](Self::foresee) returned with the sites that were then made.
    pub(crate) fn remember(sites: &Sites, on_cpu: Option<Sites>) -> Result<()> {
        on_cpu.map_or(Ok(()), |twin| sites.derived().get_or_build(|| Ok(OnCpu(twin))).map(drop))
    }
}
