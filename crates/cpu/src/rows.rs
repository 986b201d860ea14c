//! Operations on plain tensors, which need no sites.

use sparsefold_core::{DType, ExecutionContext, Result, Role, Tensor};

use crate::{
    floats::{CHUNK, add_to, load, store},
    memory::{filled, view, view_mut},
    threads::Team,
};

pub fn paste(team: &Team, input: &Tensor, [row, column]: [usize; 2], output: &mut Tensor) -> Result<()> {
    let (dtype, size, width) = (output.dtype(), output.dtype().size(), output.columns());
    let block = &mut view_mut::<u8>(output)[row * width * size..][..input.rows() * width * size];
    // Whole rows are contiguous, so they are copied in long runs whatever their length.
    let (run, pitch) = if input.columns() == width { (CHUNK, CHUNK) } else { (input.columns(), width) };
    let share = CHUNK.div_ceil(run);
    let scratch = || filled(0.0, if input.dtype() == dtype { 0 } else { run.min(input.len()) });
    team.try_for_each(block.chunks_mut(share * pitch * size).enumerate(), scratch, |values, (task, runs)| {
        for (number, bytes) in (task * share..).zip(runs.chunks_mut(pitch * size)) {
            let (first, len) = (number * run, run.min(bytes.len() / size));
            let bytes = &mut bytes[column * size..][..len * size];
            if input.dtype() == dtype {
                bytes.copy_from_slice(&view(input)[first * size..][..len * size]);
            } else {
                load(input, first, &mut values[..len]);
                store(&values[..len], dtype, bytes);
            }
        }
        Ok(())
    })
}

pub fn add(team: &Team, a: &Tensor, b: &Tensor, output: &mut Tensor) -> Result<()> {
    let (dtype, share) = (output.dtype(), output.len().min(CHUNK));
    let tasks = view_mut::<u8>(output).chunks_mut(share * dtype.size()).enumerate();
    team.try_for_each(
        tasks,
        || filled(0.0, 2 * share),
        |scratch, (task, bytes)| {
            let len = bytes.len() / dtype.size();
            let (sums, values) = scratch[..2 * len].split_at_mut(len);
            load(a, task * share, sums);
            load(b, task * share, values);
            add_to(sums, values);
            store(sums, dtype, bytes);
            Ok(())
        },
    )
}

pub fn gather(team: &Team, input: &Tensor, rows: &Tensor, output: &mut Tensor) {
    let (len, share) = (output.bytes() / rows.len(), CHUNK.div_ceil(output.len() / rows.len()));
    let tasks = view_mut::<u8>(output).chunks_mut(share * len).zip(view::<i32>(rows).chunks(share));
    team.for_each(tasks, |(bytes, rows)| {
        for (bytes, &row) in bytes.chunks_exact_mut(len).zip(rows) {
            match usize::try_from(row).ok().and_then(|row| view(input).chunks_exact(len).nth(row)) {
                Some(source) => bytes.copy_from_slice(source),
                None => bytes.fill(0),
            }
        }
    });
}

pub fn nonzero(context: &ExecutionContext, flags: &Tensor) -> Result<Tensor> {
    let positions = || view::<i32>(flags).iter().enumerate().filter(|(_, flag)| **flag != 0);
    let mut output = context.allocate(Role::Output, DType::I32, &[positions().count()])?;
    for (value, (position, _)) in view_mut(&mut output).iter_mut().zip(positions()) {
        *value = position as i32;
    }
    Ok(output)
}
