//! The output sites of strided and transposed layers, one line at a time.

use sparsefold_core::{
    Axis, Call, Grid, MAX_AXES, Result, Role, Rule, Sites, Window,
    ops::{Tensors, reach::Reach},
};

use super::{Compute, union::Cells};
use crate::{
    index::{Index, Line},
    memory::{collect, filled, push, reserve, view, view_mut},
    threads::Team,
};

/// A target line, and the number of a source line that it reads.
type Link = (Line, u32);

const LINKS_PER_TASK: usize = 1024;

impl Compute for Reach {
    fn compute(&self, team: &Team, call: &Call<'_>, outputs: &mut Tensors) -> Result<()> {
        let (sources, grid, window, rule) =
            (call.inputs.sites[0], &call.sites_to_make().grid, &self.window, self.rule);
        if grid.is_lattice() || window.list().is_some() {
            let mut cells = reached(sources, window, rule)?;
            if self.is_trimmed {
                trim(&mut cells, sources, window);
            }
            return Cells::new(team, cells, grid)?.write_coords(call, outputs.result());
        }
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

/// The coords of every cell that reads a row, row by row and offset by offset.
fn reached(sources: &Sites, window: &Window, rule: Rule) -> Result<Vec<i32>> {
    let (axes, mut cells) = (window.axes(), Vec::new());
    // With windows that tile the space, each row reaches one cell, and there is no need to try every offset.
    let tiles = rule == Rule::Strided && window.tiling().is_ok_and(|tiling| tiling == *window);
    let offsets = collect((0..window.offsets()).map(|offset| window.taps(offset)))?;
    for site in view::<i32>(sources.coords()).chunks_exact(1 + axes.len()) {
        reserve(&mut cells, if tiles { 1 } else { offsets.len() } * site.len())?;
        if tiles {
            cells.push(site[0]);
            cells.extend(
                site[1..].iter().zip(axes).map(|(position, axis)| position.div_euclid(axis.stride as i32)),
            );
            continue;
        }
        for taps in &offsets {
            let start = cells.len();
            cells.push(site[0]);
            cells.extend(
                (0..axes.len())
                    .map_while(|axis| axes[axis].source(rule.reversed(), site[1 + axis], taps[axis])),
            );
            if cells.len() < start + site.len() {
                cells.truncate(start);
            }
        }
    }
    Ok(cells)
}

/// Drops the cells that [`Reach::is_trimmed`] rules out.
fn trim(cells: &mut Vec<i32>, sources: &Sites, window: &Window) {
    let (width, mut last) = (1 + window.axes().len(), [0; MAX_AXES]);
    for (number, axis) in window.axes().iter().enumerate() {
        let positions = view::<i32>(sources.coords()).iter().skip(1 + number).step_by(width);
        let end = positions.max().map_or(0, |&end| i64::from(end)) + 2 * i64::from(axis.padding);
        last[number] = (end - axis.span()).div_euclid(axis.stride.into());
    }
    let mut kept = 0;
    for start in (0..cells.len()).step_by(width) {
        if cells[start + 1..start + width].iter().zip(last).all(|(&at, last)| (0..=last).contains(&at.into()))
        {
            cells.copy_within(start..start + width, kept);
            kept += width;
        }
    }
    cells.truncate(kept);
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
        let reached = taps.filter_map(|tap| axis.source(rule.reversed(), source, tap as i32));
        targets.extend(reached.filter(|target| (0..extent as i32).contains(target)));
    }
    targets.sort_unstable();
    targets.dedup();
    Ok(())
}
