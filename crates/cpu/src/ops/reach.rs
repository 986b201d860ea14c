//! The output sites of strided and transposed layers, one line at a time.

use sparsefold_core::{
    Axis, Call, Grid, MAX_AXES, Result, Role, Rule, Window,
    ops::{Tensors, reach::Reach},
};

use super::Compute;
use crate::{
    index::{Index, Line},
    memory::{filled, push, reserve, view_mut},
    threads::Team,
};

/// A target line, and the number of a source line that it reads.
type Link = (Line, u32);

const LINKS_PER_TASK: usize = 1024;

impl Compute for Reach {
    fn compute(&self, team: &Team, call: &Call<'_>, outputs: &mut Tensors) -> Result<()> {
        let (sources, grid, window, rule) =
            (call.inputs.sites[0], &call.sites_to_make().grid, &self.window, self.rule);
        let (index, axes) = (Index::of(team, sources)?, grid.axes());
        let mut links = links(&index, window, rule, grid)?;
        team.sort(&mut links);

        // A task takes the target lines whose first links are in its share.
        let boundary = |task: usize| match links.get(task * LINKS_PER_TASK) {
            Some(&(line, _)) => links.partition_point(|link| link.0 < line),
            None => links.len(),
        };
        let mut parts = filled(Vec::new(), links.len().div_ceil(LINKS_PER_TASK))?;
        let (last, extent) = (&window.axes()[axes - 1], grid.shape()[axes - 1]);
        let scratch = || Ok((Vec::new(), Vec::new()));
        team.try_for_each(parts.iter_mut().enumerate(), scratch, |(read, reached), (task, coords)| {
            for links in links[boundary(task)..boundary(task + 1)].chunk_by(|a, b| a.0 == b.0) {
                unite(&index, links, read)?;
                spread(read, last, rule, extent, reached)?;
                let mut site = [0; MAX_AXES + 1];
                links[0].0.unpack(&mut site[..axes]);
                reserve(coords, reached.len() * (axes + 1))?;
                for &position in &*reached {
                    site[axes] = position;
                    coords.extend_from_slice(&site[..=axes]);
                }
            }
            Ok(())
        })?;

        let rows = parts.iter().map(Vec::len).sum::<usize>() / (axes + 1);
        call.allocate(Role::Rulebook, outputs.result(), rows)?;
        let mut rest = view_mut::<i32>(outputs.result());
        for part in &parts {
            let (head, tail) = rest.split_at_mut(part.len());
            head.copy_from_slice(part);
            rest = tail;
        }
        Ok(())
    }
}

/// Links each source line to all the lines of the grid that read it.
fn links(index: &Index, window: &Window, rule: Rule, grid: &Grid) -> Result<Vec<Link>> {
    let (leading, last) = window.axes().split_at(grid.axes() - 1);
    let (mut links, mut coords) = (Vec::new(), [0; MAX_AXES + 1]);
    for first_offset in (0..window.offsets()).step_by(last[0].kernel as usize) {
        let taps = window.taps(first_offset);
        for (line, number) in index.lines.iter().zip(0..) {
            let Some(target) = line.source(leading, rule.reversed(), &taps) else { continue };
            target.unpack(&mut coords[..grid.axes()]);
            if grid.cell(&coords).is_some() {
                push(&mut links, (target, number))?;
            }
        }
    }
    Ok(links)
}

/// The distinct positions of the linked source lines, in ascending order.
fn unite(index: &Index, links: &[Link], positions: &mut Vec<i32>) -> Result<()> {
    positions.clear();
    for &(_, line) in links {
        let line = &index.positions[index.ranks(line as usize)];
        reserve(positions, line.len())?;
        positions.extend_from_slice(line);
    }
    positions.sort_unstable();
    positions.dedup();
    Ok(())
}

/// The distinct positions below `extent` that read one of `sources`, in ascending order.
fn spread(sources: &[i32], axis: &Axis, rule: Rule, extent: u32, targets: &mut Vec<i32>) -> Result<()> {
    targets.clear();
    for &source in sources {
        reserve(targets, axis.kernel as usize)?;
        // Taking the taps in the order of their targets leaves most lines sorted already.
        let taps =
            (0..axis.kernel).map(|tap| if rule == Rule::Strided { axis.kernel - 1 - tap } else { tap });
        let reached = taps.filter_map(|tap| axis.source(rule.reversed(), source, tap));
        targets.extend(reached.filter(|target| (0..extent as i32).contains(target)));
    }
    targets.sort_unstable();
    targets.dedup();
    Ok(())
}
