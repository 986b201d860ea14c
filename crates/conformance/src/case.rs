//! A named check, and how it ends.

use std::{
    collections::BTreeSet,
    fmt,
    panic::{AssertUnwindSafe, catch_unwind},
    str::FromStr,
    time::{Duration, Instant},
};

use serde::Serialize;
use sparsefold::{Device, Error};

use crate::{
    Failure,
    trial::{Check, Stop, Trial},
};

/// How much a case costs. Each tier includes those before it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Tier {
    /// Every operation on few rows and few kernels, for sanitizers and simulators.
    Small,
    /// The breadth of types, shapes and tilings.
    #[default]
    Normal,
    /// Millions of rows, tensors past 4 GiB and many more kernels.
    Slow,
}

impl fmt::Display for Tier {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Small => "small",
            Self::Normal => "normal",
            Self::Slow => "slow",
        })
    }
}

impl FromStr for Tier {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        let known = [Self::Small, Self::Normal, Self::Slow].into_iter().find(|tier| tier.to_string() == name);
        known.ok_or_else(|| {
            Error::Invalid(format!("there is no tier named {name:?}; use small, normal or slow"))
        })
    }
}

type Body = dyn Fn(&Trial) -> Check + Send + Sync;

/// One check. Its data is seeded by its name, so it is the same on every run and device.
pub struct Case {
    name: String,
    tier: Tier,
    body: Box<Body>,
}

/// How a case ended.
#[derive(Clone, Debug)]
pub enum Verdict {
    /// Every result was right.
    Passed,
    /// The case does not apply to the device, for this reason.
    Skipped(String),
    /// These things went wrong.
    Failed(Vec<Failure>),
}

/// One run of one case.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Outcome {
    /// The case's name.
    pub case: String,
    /// How it ended.
    pub verdict: Verdict,
    /// The plans that it forced.
    pub plans: BTreeSet<String>,
    /// The time that it took, compilation and the oracle included.
    pub elapsed: Duration,
}

impl Case {
    pub(crate) fn new(
        name: impl Into<String>,
        tier: Tier,
        body: impl Fn(&Trial) -> Check + Send + Sync + 'static,
    ) -> Self {
        Self { name: name.into(), tier, body: Box::new(body) }
    }

    /// The name, such as `convolution/channels/3-5/f16`.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The first tier that includes it.
    pub fn tier(&self) -> Tier {
        self.tier
    }

    /// Runs the case. An error or a panic is a failure.
    pub fn run(&self, device: &Device) -> Outcome {
        let start = Instant::now();
        let trial = Trial::new(&self.name, device);
        let ending =
            catch_unwind(AssertUnwindSafe(|| (self.body)(&trial).and_then(|()| trial.check_guards())));
        let mut skipped = None;
        match ending {
            Ok(Ok(())) => {}
            Ok(Err(Stop::Skip(reason))) => skipped = Some(reason),
            Ok(Err(Stop::Error(error))) => trial.fail(error.to_string()),
            Err(panic) => {
                let text = panic.downcast_ref::<String>().map(String::as_str);
                let text = text.or_else(|| panic.downcast_ref().copied()).unwrap_or("no message");
                trial.fail(format!("a panic: {text}"));
            }
        }
        let (failures, plans) = trial.finish();
        let verdict = match skipped {
            _ if !failures.is_empty() => Verdict::Failed(failures),
            Some(reason) => Verdict::Skipped(reason),
            None => Verdict::Passed,
        };
        Outcome { case: self.name.clone(), verdict, plans, elapsed: start.elapsed() }
    }
}

impl fmt::Debug for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Case({}, {})", self.name, self.tier)
    }
}

/// The harness must notice each kind of fault that it exists to find.
#[cfg(test)]
mod tests {
    use sparsefold::DType;

    use super::*;
    use crate::array::Array;

    fn failures(body: impl Fn(&Trial) -> Check + Send + Sync + 'static) -> Vec<Failure> {
        match Case::new("faulty", Tier::Small, body).run(&Device::named("cpu").unwrap()).verdict {
            Verdict::Failed(failures) => failures,
            other => panic!("the fault went unnoticed: {other:?}"),
        }
    }

    #[test]
    fn a_wrong_value_is_found_and_the_case_goes_on() {
        let failures = failures(|trial| {
            let right = Array::new(DType::F32, &[2, 2], [1.0, 2.0, 3.0, 4.0]);
            for wrong in [3.0 + 2.0 * f64::from(f32::EPSILON), f64::NAN] {
                let tensor = trial.upload(&Array::new(DType::F32, &[2, 2], [1.0, 2.0, wrong, 4.0]))?;
                trial.expect("the result", &tensor, &right.clone().into())?;
            }
            Ok(())
        });
        let places: Vec<_> =
            failures.iter().map(|failure| &failure.element.as_ref().unwrap().index).collect();
        assert_eq!(places, [&[1, 0]; 2]);
    }

    #[test]
    fn a_write_next_to_a_buffer_is_found() {
        for (distance, side) in [(-1, "before"), (6, "past")] {
            let failures = failures(move |trial| {
                let tensor = trial.upload(&Array::new(DType::F16, &[3], [1.0; 3]))?;
                // SAFETY: the address is a host pointer, and the byte lies in the guard of the same allocation.
                unsafe { (tensor.buffer().address() as *mut u8).offset(distance).write(0) };
                Ok(())
            });
            assert!(failures[0].message.contains(side), "{}", failures[0]);
        }
    }

    #[test]
    fn memory_that_nothing_wrote_is_found() {
        let failures = failures(|trial| {
            let unwritten = trial.device().context().allocate(sparsefold::Role::Output, DType::BF16, &[5])?;
            trial.expect("the result", &unwritten, &Array::new(DType::BF16, &[5], [0.0; 5]).into())
        });
        assert_eq!(failures[0].element.as_ref().unwrap().actual, "NaN");
    }

    #[test]
    fn errors_and_panics_are_failures() {
        assert_eq!(failures(|_| Err(Error::Invalid("no".into()).into()))[0].message, "no");
        assert_eq!(failures(|_| panic!("at {}", 1 + 1))[0].message, "a panic: at 2");
    }
}
