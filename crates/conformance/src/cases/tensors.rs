//! Moving, converting and combining dense tensors.

use sparsefold::DType;

use super::small_if;
use crate::{
    Case, Tier,
    array::Array,
    oracle::rows,
    trial::{Check, Data, Trial},
};

pub fn cases() -> Vec<Case> {
    let mut cases = Vec::new();
    for &dtype in DType::FLOATS {
        cases.push(Case::new(format!("tensors/cast/{dtype}"), Tier::Small, move |trial| cast(trial, dtype)));
        cases.push(Case::new(format!("tensors/add/{dtype}"), small_if(dtype == DType::BF16), move |trial| {
            add(trial, dtype)
        }));
    }
    for dtype in [DType::F32, DType::F16, DType::BF16, DType::I32] {
        let tier = small_if(dtype == DType::F16);
        cases.push(Case::new(format!("tensors/gather/{dtype}"), tier, move |trial| gather(trial, dtype)));
        cases.push(Case::new(format!("tensors/concatenate/{dtype}"), tier, move |trial| {
            concatenate(trial, dtype)
        }));
    }
    cases.push(Case::new("tensors/misaligned", Tier::Small, |trial| {
        trial.misalign()?;
        [cast, add, gather, concatenate].into_iter().try_for_each(|check| check(trial, DType::F16))
    }));
    cases.push(Case::new("tensors/time", Tier::Small, |trial| {
        let (device, array) = (trial.device(), trial.array(Data::Reals, DType::F32, &[100, 8]));
        let tensor = trial.upload(&array)?;
        let (copy, _) = device.time(|| device.cast(&tensor, DType::F32))?;
        trial.expect_error(
            "timing work that fails",
            device.time(|| device.cast(&tensor, DType::I32)),
            &["i32"],
        );
        device.synchronize()?;
        trial.expect("the timed copy", &copy, &array.into())
    }));
    cases
}

/// Ties, overflow, `f16`'s subnormals and the values that are no numbers.
fn cast(trial: &Trial, from: DType) -> Check {
    let power = |exponent| 2f64.powi(exponent);
    let ties =
        [-8, -11].into_iter().flat_map(|ulp| [1.0, 3.0, 1.0 + power(-10)].map(|odd| 1.0 + odd * power(ulp)));
    let ends = [0.0, 65504.0, 65519.0, 65520.0, 1e5, f32::MAX.into(), f64::INFINITY, f64::NAN];
    let subnormals = [0.5, 0.75, 1.0, 1.5, 2.5, 1023.5].map(|units| units * power(-24));
    let mut values: Vec<_> = ties.chain(ends).chain(subnormals).flat_map(|value| [value, -value]).collect();
    values.extend(trial.array(Data::Reals, DType::F32, &[333 - values.len()]).values);
    let array = Array::new(from, &[37, 9], values);
    let tensor = trial.upload(&array)?;
    for &to in DType::FLOATS {
        let expected = Array::new(to, &array.shape, array.values.iter().copied());
        trial.expect(&format!("the cast to {to}"), &trial.device().cast(&tensor, to)?, &expected.into())?;
    }
    Ok(())
}

fn add(trial: &Trial, dtype: DType) -> Check {
    for shape in [[0, 4], [1, 1], [65, 16], [37, 9]] {
        let [a, b] = [(); 2].map(|()| trial.array(Data::Reals, dtype, &shape));
        let expected = Array::new(dtype, &shape, a.values.iter().zip(&b.values).map(|(a, b)| a + b));
        trial.expect(
            "the sum",
            &trial.device().add(&trial.upload(&a)?, &trial.upload(&b)?)?,
            &expected.into(),
        )?;
    }
    Ok(())
}

fn filled(trial: &Trial, dtype: DType, shape: &[usize]) -> Array {
    match dtype {
        DType::I32 => Array::new(dtype, shape, (0..shape.iter().product()).map(|_| trial.random().i32(..))),
        _ => trial.array(Data::Reals, dtype, shape),
    }
}

fn gather(trial: &Trial, dtype: DType) -> Check {
    let mut numbers: Vec<_> = (0..70).map(|_| trial.random().i32(-2..52)).collect();
    numbers.extend([-1, 49, 50, i32::MIN, i32::MAX]);
    for shape in [&[50][..], &[50, 16], &[50, 3, 3], &[0, 4]] {
        let array = filled(trial, dtype, shape);
        for numbers in [&numbers[..], &[]] {
            let gathered =
                trial.device().gather(&trial.upload(&array)?, &trial.upload(&Array::list(numbers))?)?;
            trial.expect(
                &format!("the gather from {shape:?}"),
                &gathered,
                &rows::gather(&array, numbers).into(),
            )?;
        }
    }
    Ok(())
}

fn concatenate(trial: &Trial, dtype: DType) -> Check {
    for (height, widths) in [(33, &[16, 32][..]), (33, &[3, 16, 0, 5]), (1, &[1]), (0, &[4, 4])] {
        let parts: Vec<_> = widths.iter().map(|&width| filled(trial, dtype, &[height, width])).collect();
        let tensors = parts.iter().map(|part| trial.upload(part)).collect::<Check<Vec<_>>>()?;
        let joined = trial.device().concatenate(&tensors.iter().collect::<Vec<_>>())?;
        trial.expect(
            &format!("the concatenation of {widths:?}"),
            &joined,
            &rows::concatenate(&parts).into(),
        )?;
    }
    Ok(())
}
