//! A cloud as a plain NumPy array.

use std::io::{self, Write};

use crate::{PointCloud, formats::npy::SIGNATURE};

pub fn write(file: &mut dyn Write, cloud: &PointCloud) -> io::Result<()> {
    // With the 10 bytes before it, this starts the data at a multiple of 64.
    const HEADER_LEN: u16 = 118;
    let (rows, columns) = (cloud.len(), 3 + cloud.fields().len());
    let header = format!("{{'descr': '<f8', 'fortran_order': False, 'shape': ({rows}, {columns}), }}");
    file.write_all(&[SIGNATURE, &[1, 0], &HEADER_LEN.to_le_bytes()].concat())?;
    writeln!(file, "{header:0$}", usize::from(HEADER_LEN) - 1)?;
    cloud.points().try_for_each(|(position, values)| {
        let mut row = position.into_iter().chain(values.iter().map(|&value| value.into()));
        row.try_for_each(|value| file.write_all(&value.to_le_bytes()))
    })
}
