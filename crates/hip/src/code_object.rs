//! What a compiled code object says about its kernels.

use std::{
    error::Error,
    ffi::{CStr, c_char, c_void},
    ptr,
};

use elf::{ElfBytes, endian::LittleEndian, note::Note};
use serde::Deserialize;

use crate::library::{Comgr, SUCCESS};

/// The type of the note that holds the metadata, as MessagePack.
const NT_AMDGPU_METADATA: u64 = 32;

/// What one compiled kernel uses.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Resources {
    /// The entry point.
    pub kernel: String,
    /// The vector registers of each lane, accumulation registers included.
    pub vector_registers: u32,
    /// The scalar registers of each wave.
    pub scalar_registers: u32,
    /// The vector registers that were spilled.
    pub vector_spills: u32,
    /// The scalar registers that were spilled, as a rule to lanes of vector registers.
    pub scalar_spills: u32,
    /// The private memory of each lane, for spills and for arrays that did not fit in registers.
    pub scratch_bytes: u32,
    /// The LDS of each work-group.
    pub shared_bytes: u32,
    /// The lanes of a wave.
    pub wave_size: u32,
    /// The MFMA or WMMA instructions in its text.
    pub matrix_instructions: u32,
}

#[derive(Deserialize)]
struct Metadata {
    #[serde(rename = "amdhsa.kernels")]
    kernels: Vec<KernelMetadata>,
}

#[derive(Deserialize)]
struct KernelMetadata {
    #[serde(rename = ".name")]
    name: String,
    #[serde(rename = ".vgpr_count")]
    vector_registers: u32,
    #[serde(rename = ".sgpr_count")]
    scalar_registers: u32,
    #[serde(rename = ".vgpr_spill_count", default)]
    vector_spills: u32,
    #[serde(rename = ".sgpr_spill_count", default)]
    scalar_spills: u32,
    #[serde(rename = ".private_segment_fixed_size")]
    scratch_bytes: u32,
    #[serde(rename = ".group_segment_fixed_size")]
    shared_bytes: u32,
    #[serde(rename = ".wavefront_size")]
    wave_size: u32,
}

type Outcome<T> = Result<T, Box<dyn Error>>;

pub(crate) fn resources(comgr: &Comgr, isa: &CStr, code: &[u8]) -> Outcome<Vec<Resources>> {
    let file = ElfBytes::<LittleEndian>::minimal_parse(code)?;
    let describe = |kernel: KernelMetadata| {
        Ok(Resources {
            matrix_instructions: count_matrix_instructions(comgr, isa, text_of(&file, &kernel.name)?)?,
            kernel: kernel.name,
            vector_registers: kernel.vector_registers,
            scalar_registers: kernel.scalar_registers,
            vector_spills: kernel.vector_spills,
            scalar_spills: kernel.scalar_spills,
            scratch_bytes: kernel.scratch_bytes,
            shared_bytes: kernel.shared_bytes,
            wave_size: kernel.wave_size,
        })
    };
    metadata(&file)?.kernels.into_iter().map(describe).collect()
}

fn metadata(file: &ElfBytes<'_, LittleEndian>) -> Outcome<Metadata> {
    let section = file.section_header_by_name(".note")?.ok_or("it has no notes")?;
    let packed = file.section_data_as_notes(&section)?.find_map(|note| match note {
        Note::Unknown(note) if note.n_type == NT_AMDGPU_METADATA => Some(note.desc),
        _ => None,
    });
    Ok(rmp_serde::from_slice(packed.ok_or("it has no metadata")?)?)
}

fn text_of<'a>(file: &ElfBytes<'a, LittleEndian>, kernel: &str) -> Outcome<&'a [u8]> {
    let section = file.section_header_by_name(".text")?.ok_or("it has no text")?;
    let (text, _) = file.section_data(&section)?;
    let (symbols, names) = file.dynamic_symbol_table()?.ok_or("it has no symbols")?;
    let symbol =
        symbols.iter().find(|symbol| names.get(symbol.st_name as usize).is_ok_and(|name| name == kernel));
    let own = symbol.and_then(|symbol| {
        text.get(symbol.st_value.checked_sub(section.sh_addr)? as usize..)?.get(..symbol.st_size as usize)
    });
    Ok(own.ok_or_else(|| format!("it has no text for {kernel}"))?)
}

/// What comgr's disassembler reads from and reports to.
struct Listing<'a> {
    text: &'a [u8],
    matrix_instructions: u32,
}

unsafe extern "C" fn read(from: u64, to: *mut u8, size: u64, listing: *mut c_void) -> u64 {
    // SAFETY: comgr passes on the listing that it was given, with room for `size` bytes.
    unsafe {
        let text = (*listing.cast::<Listing<'_>>()).text;
        let rest = text.get(from as usize..).unwrap_or_default();
        let size = rest.len().min(size as usize);
        ptr::copy_nonoverlapping(rest.as_ptr(), to, size);
        size as u64
    }
}

unsafe extern "C" fn count(instruction: *const c_char, listing: *mut c_void) {
    // SAFETY: comgr passes on the listing that it was given, with a terminated string.
    let (instruction, listing) =
        unsafe { (CStr::from_ptr(instruction), &mut *listing.cast::<Listing<'_>>()) };
    let instruction = instruction.to_bytes().trim_ascii_start();
    listing.matrix_instructions +=
        u32::from(instruction.starts_with(b"v_mfma") || instruction.starts_with(b"v_wmma"));
}

extern "C" fn ignore_address(_: u64, _: *mut c_void) {}

fn count_matrix_instructions(comgr: &Comgr, isa: &CStr, text: &[u8]) -> Outcome<u32> {
    let mut listing = Listing { text, matrix_instructions: 0 };
    let (mut disassembler, mut at, mut size) = (0, 0, 0);
    // SAFETY: the callbacks get the listing, which outlives them, and the disassembler is destroyed last.
    unsafe {
        if (comgr.amd_comgr_create_disassembly_info)(
            isa.as_ptr(),
            read,
            count,
            ignore_address,
            &mut disassembler,
        ) != SUCCESS
        {
            return Err("comgr has no disassembler for it".into());
        }
        let shared = ptr::from_mut(&mut listing).cast();
        while at < text.len() as u64
            && (comgr.amd_comgr_disassemble_instruction)(disassembler, at, shared, &mut size) == SUCCESS
        {
            at += size;
        }
        (comgr.amd_comgr_destroy_disassembly_info)(disassembler);
    }
    if at < text.len() as u64 {
        return Err(format!("byte {at} of a kernel starts no instruction").into());
    }
    Ok(listing.matrix_instructions)
}
