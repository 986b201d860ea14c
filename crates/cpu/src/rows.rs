//! Operations on plain tensors, which need no sites.

use sparsefold_core::{DType, ExecutionContext, Result, Role, Tensor};

use crate::{
    floats::{CHUNK, add_to, load, store},
    memory::{filled, view, view_mut},
    threads::Team,
};

pub fn paste(team: &Team, input: &Tensor, [row, column]: [usize; 2], output: &mut Tensor) -> Result<()> {
    let (dtype, columns) = (output.dtype(), input.columns());
    let (pitch, len, share) =
        (output.columns() * dtype.size(), columns * dtype.size(), CHUNK.div_ceil(columns));
    let tasks = view_mut::<u8>(output)[row * pitch..][..input.rows() * pitch].chunks_mut(share * pitch);
    team.try_for_each(
        tasks.enumerate(),
        || filled(0.0, columns),
        |values, (task, rows)| {
            for (row, bytes) in (task * share..).zip(rows.chunks_exact_mut(pitch)) {
                let bytes = &mut bytes[column * dtype.size()..][..len];
                if input.dtype() == dtype {
                    bytes.copy_from_slice(&view(input)[row * len..][..len]);
                } else {
                    load(input, row * columns, values);
                    store(values, dtype, bytes);
                }
            }
            Ok(())
        },
    )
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
