//! What a running case works with: a guarded device, seeded data and a record of failures.

use std::{
    cell::{Cell, RefCell, RefMut},
    collections::BTreeSet,
    sync::Arc,
};

use fastrand::Rng;
use sparsefold::{Buffer, DType, Device, Error, Plan, Sites, Tensor};
use sparsefold_core::{Op, ops::Inputs};

use crate::{
    Failure, Mismatch,
    array::{Array, Expected, mismatch},
    guard::Guards,
    scene::Scene,
};

/// Why a case ends early. A wrong result is recorded instead, so that the case goes on.
pub enum Stop {
    Skip(String),
    Error(Error),
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self::Error(error)
    }
}

pub type Check<T = ()> = Result<T, Stop>;

/// The values that fill a tensor.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Data {
    /// From -3 to 3, so that sums are exact and ties are common.
    Integers,
    /// Spread evenly from -1 to 1, or over all of `i8`.
    Reals,
    /// Reals so small that their products underflow, to zeros of either sign.
    Tiny,
}

/// The most failures that one case reports.
const MOST_FAILURES: usize = 16;

pub struct Trial {
    case: String,
    device: Device,
    unguarded: Device,
    guards: Arc<Guards>,
    random: RefCell<Rng>,
    misaligns: Cell<bool>,
    plan: Cell<Option<Plan>>,
    plans: RefCell<BTreeSet<String>>,
    failures: RefCell<Vec<Failure>>,
}

impl Trial {
    pub fn new(case: &str, device: &Device) -> Self {
        let guards = Arc::new(Guards::new(device));
        let mut context = device.context().clone();
        // SAFETY: the guards take their memory from this device.
        unsafe { context.set_allocator(guards.clone()) };
        let seed = case.bytes().fold(0u64, |seed, byte| seed.wrapping_mul(31).wrapping_add(byte.into()));
        Self {
            case: case.into(),
            device: device.with_context(context).expect("the context is the device's own"),
            unguarded: device.clone(),
            guards,
            random: RefCell::new(Rng::with_seed(seed)),
            misaligns: Cell::new(false),
            plan: Cell::new(None),
            plans: RefCell::default(),
            failures: RefCell::default(),
        }
    }

    /// The failures, and the plans that were forced.
    pub fn finish(self) -> (Vec<Failure>, BTreeSet<String>) {
        (self.failures.into_inner(), self.plans.into_inner())
    }

    /// The device, with poisoned and guarded memory.
    pub fn device(&self) -> &Device {
        &self.device
    }

    /// The device as a program has it, whose allocator recycles memory and never waits.
    pub fn unguarded(&self) -> &Device {
        &self.unguarded
    }

    pub fn guards(&self) -> &Guards {
        &self.guards
    }

    pub fn random(&self) -> RefMut<'_, Rng> {
        self.random.borrow_mut()
    }

    /// A seeded array.
    pub fn array(&self, data: Data, dtype: DType, shape: &[usize]) -> Array {
        let mut random = self.random();
        let tiny = 2f64.powi(if dtype == DType::F16 { -13 } else { -76 });
        let values = (0..shape.iter().product()).map(|_| match data {
            Data::Integers => f64::from(random.i8(-3..=3)),
            Data::Reals if dtype == DType::I8 => f64::from(random.i8(..)),
            Data::Reals => 2.0 * random.f64() - 1.0,
            Data::Tiny => (2.0 * random.f64() - 1.0) * tiny,
        });
        Array::new(dtype, shape, values)
    }

    /// Makes later uploads start one element past an aligned address, as a view of a larger tensor may.
    pub fn misalign(&self) -> Check {
        self.misaligns.set(true);
        match self.device.info().has_pointers {
            true => Ok(()),
            false => Err(Stop::Skip("this device's buffers are handles, and always aligned".into())),
        }
    }

    pub fn upload(&self, array: &Array) -> Check<Tensor> {
        if !self.misaligns.get() {
            return Ok(array.upload(&self.device)?);
        }
        let padded = [f64::NAN].into_iter().chain(array.values.iter().copied());
        let padded = Array::new(array.dtype, &[1 + array.values.len()], padded).upload(&self.device)?;
        let buffer = Buffer::new(padded.buffer().address() + array.dtype.size() as u64, padded);
        // SAFETY: the buffer owns an allocation of this device, in which all the elements follow its address.
        Ok(unsafe { Tensor::from_buffer(buffer, self.device.selector(), array.dtype, &array.shape) }?)
    }

    /// The first result of an operation that `Device` has no method for.
    pub fn run(&self, op: impl Into<Op>, inputs: Inputs<'_>) -> Check<Tensor> {
        Ok(self.device.run(&op.into(), inputs)?.tensors.into_result())
    }

    pub fn sites(&self, scene: &Scene) -> Check<Sites> {
        Ok(Sites::new(self.upload(&scene.coords())?, scene.grid()?)?)
    }

    /// Runs `work` with `device` held to one plan. An error there fails that plan, and the case goes on.
    pub fn with_plan(&self, device: &Device, plan: Plan, work: impl FnOnce(&Device) -> Check) -> Check {
        self.plan.set(Some(plan));
        self.plans.borrow_mut().insert(plan.to_string());
        match work(&device.with_policy(|policy| policy.plan = Some(plan))).and_then(|()| self.check_guards())
        {
            Err(Stop::Error(error)) => self.fail(error.to_string()),
            other => other?,
        }
        self.plan.set(None);
        Ok(())
    }

    pub fn fail(&self, message: String) {
        self.record(message, None);
    }

    fn record(&self, message: String, element: Option<Mismatch>) {
        let mut failures = self.failures.borrow_mut();
        let plan = self.plan.get().map(|plan| plan.to_string());
        if failures.len() < MOST_FAILURES {
            failures.push(Failure { case: self.case.clone(), plan, message, element });
        }
    }

    /// Inspects the guards of all the memory that has been released.
    pub fn check_guards(&self) -> Check {
        self.guards.inspect()?.into_iter().for_each(|broken| self.fail(broken));
        Ok(())
    }

    pub fn expect(&self, what: &str, actual: &Tensor, expected: &Expected) -> Check {
        let Array { dtype, shape, values } = Array::download(&self.device, actual)?;
        if (dtype, &shape) != (expected.dtype, &expected.shape) {
            self.fail(format!("{what} is {dtype} {shape:?}, not {} {:?}", expected.dtype, expected.shape));
        } else if let Some((first, count)) = expected.compare(&values) {
            self.record(format!("{what} is wrong in {count} of {} elements", values.len()), Some(first));
        }
        Ok(())
    }

    /// Expects a result to have the bits of an earlier one, the signs of zeros included.
    pub fn expect_bits(&self, what: &str, actual: &Array, earlier: &Array) {
        let differs = |(a, b): (&f64, &f64)| a.to_bits() != b.to_bits();
        if actual.shape != earlier.shape {
            self.fail(format!("{what} has shape {:?} after {:?}", actual.shape, earlier.shape));
        } else if let Some(at) = actual.values.iter().zip(&earlier.values).position(differs) {
            let element = mismatch(&actual.shape, at, earlier.values[at], actual.values[at], 0.0);
            self.record(format!("{what} differs between two runs"), Some(element));
        }
    }

    pub fn expect_sites(&self, what: &str, actual: &Sites, expected: &Scene) -> Check {
        let grid = expected.grid()?;
        if *actual.grid() != grid {
            self.fail(format!("{what} lie in {:?}, not {grid:?}", actual.grid()));
        }
        self.expect(&format!("the tensor of {what}"), actual.coords(), &expected.coords().into())
    }

    /// Expects an error whose message contains all these words.
    pub fn expect_error<T>(&self, what: &str, result: sparsefold::Result<T>, words: &[&str]) {
        match result.map_err(|error| error.to_string()) {
            Ok(_) => self.fail(format!("{what} is not an error")),
            Err(message) if words.iter().all(|word| message.contains(word)) => {}
            Err(message) => self.fail(format!("the error for {what} does not name {words:?}: {message}")),
        }
    }
}
