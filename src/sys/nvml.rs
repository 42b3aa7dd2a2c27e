//! The NVML calls that nvml-wrapper has no safe form of. Only `gpulock-probe` uses them.

use nvml_wrapper::Device;
use nvml_wrapper::error::{NvmlError, nvml_sym, nvml_try};
use nvml_wrapper_sys::bindings::nvmlGpuFabricInfo_v3_t;
use std::sync::OnceLock;

/// The total and the used memory in bytes, where used includes the driver's reserve.
/// nvml-wrapper's own call needs driver 510.
pub fn total_and_used_memory(device: &Device) -> Result<(u64, u64), NvmlError> {
    let get = nvml_sym(device.nvml().lib().nvmlDeviceGetMemoryInfo.as_ref())?;
    // SAFETY: the structure holds only integers, so zeros are valid; NVML writes nothing else, and
    // the handle is good for as long as `device` borrows the library.
    unsafe {
        let mut memory = std::mem::zeroed();
        nvml_try(get(device.handle(), &mut memory))?;
        Ok((memory.total, memory.used))
    }
}

/// The ids of a MIG device's GPU instance and compute instance.
pub fn mig_slot(instance: &Device) -> Option<[u32; 2]> {
    let library = instance.nvml().lib();
    let calls = [&library.nvmlDeviceGetGpuInstanceId, &library.nvmlDeviceGetComputeInstanceId];
    let mut ids = [0; 2];
    for (get, id) in calls.into_iter().zip(&mut ids) {
        let get = get.as_ref().ok()?;
        // SAFETY: NVML writes one integer, and the handle is good for as long as `instance` is.
        nvml_try(unsafe { get(instance.handle(), id) }).ok()?;
    }
    Some(ids)
}

/// How far a card has come in joining its NVSwitch fabric.
pub struct FabricInfo {
    /// One of `NVML_GPU_FABRIC_STATE_*`.
    pub state: u8,
    /// The outcome, once the state is "completed".
    pub status: Result<(), NvmlError>,
}

pub fn fabric_info(card: &Device) -> Result<FabricInfo, NvmlError> {
    let library = card.nvml().lib();
    // The first call is in every driver from 525 on, but is deprecated.
    if let Ok(get) = &library.nvmlDeviceGetGpuFabricInfo {
        // SAFETY: as in `total_and_used_memory`.
        unsafe {
            let mut info = std::mem::zeroed();
            if nvml_try(get(card.handle(), &mut info)).is_ok() {
                return Ok(FabricInfo { state: info.state, status: nvml_try(info.status) });
            }
        }
    }
    let get = nvml_sym(library.nvmlDeviceGetGpuFabricInfoV.as_ref())?;
    // SAFETY: as above. The version tells NVML the structure's size, and it refuses one that it does not know.
    unsafe {
        let version = size_of::<nvmlGpuFabricInfo_v3_t>() as u32 | 3 << 24;
        let mut info = nvmlGpuFabricInfo_v3_t { version, ..std::mem::zeroed() };
        nvml_try(get(card.handle(), &mut info))?;
        Ok(FabricInfo { state: info.state, status: nvml_try(info.status) })
    }
}

#[derive(Clone, Copy)]
pub enum ProcessList {
    Compute,
    MpsClients,
    Graphics,
}

/// The pid of each process in a list, and its memory in bytes, or 0 where the driver has no figure.
///
/// nvml-wrapper's calls overrun their buffer on drivers 535.43 to 535.86, which write larger entries
/// under the same symbols. Every version of an entry starts with the pid and the memory, a word each.
pub fn processes(device: &Device, list: ProcessList) -> Result<Vec<(u32, u64)>, NvmlError> {
    const LARGEST_ENTRY_WORDS: usize = 4;
    const NO_FIGURE: u64 = u64::MAX;
    let library = device.nvml().lib();
    let (v3, v2, v1) = match list {
        ProcessList::Compute => (
            &library.nvmlDeviceGetComputeRunningProcesses_v3,
            &library.nvmlDeviceGetComputeRunningProcesses_v2,
            &library.nvmlDeviceGetComputeRunningProcesses,
        ),
        ProcessList::MpsClients => (
            &library.nvmlDeviceGetMPSComputeRunningProcesses_v3,
            &library.nvmlDeviceGetMPSComputeRunningProcesses_v2,
            &library.nvmlDeviceGetMPSComputeRunningProcesses,
        ),
        ProcessList::Graphics => (
            &library.nvmlDeviceGetGraphicsRunningProcesses_v3,
            &library.nvmlDeviceGetGraphicsRunningProcesses_v2,
            &library.nvmlDeviceGetGraphicsRunningProcesses,
        ),
    };
    let newer = v3.as_ref().or(v2.as_ref()).ok();
    static DRIVER: OnceLock<String> = OnceLock::new();
    let driver = match DRIVER.get() {
        Some(known) => known,
        None => device.nvml().sys_driver_version().map(|version| DRIVER.get_or_init(|| version))?,
    };
    let entry_words = match newer {
        Some(_) if has_larger_entries(driver) => LARGEST_ENTRY_WORDS,
        Some(_) => 3,
        None => 2,
    };
    // Processes can start between two calls, so a buffer that was too small grows by more than was asked for.
    let mut room = 64;
    for _ in 0..4 {
        let mut words = vec![0_u64; room as usize * LARGEST_ENTRY_WORDS];
        let (mut count, buffer) = (room, words.as_mut_ptr());
        // SAFETY: the buffer is aligned, and has room for `count` entries of the largest size.
        let code = unsafe {
            match newer {
                Some(get) => get(device.handle(), &mut count, buffer.cast()),
                None => nvml_sym(v1.as_ref())?(device.handle(), &mut count, buffer.cast()),
            }
        };
        match nvml_try(code) {
            Ok(()) => {
                let entries = words.chunks(entry_words).take(count as usize);
                let read =
                    |entry: &[u64]| (entry[0] as u32, if entry[1] == NO_FIGURE { 0 } else { entry[1] });
                return Ok(entries.map(read).collect());
            }
            Err(NvmlError::InsufficientSize(_)) => room = count.clamp(room, 1 << 16) * 2,
            Err(error) => return Err(error),
        }
    }
    Err(NvmlError::InsufficientSize(None))
}

/// The change came with 535.43, and 535.98 took it back.
fn has_larger_entries(driver: &str) -> bool {
    let minor = driver.strip_prefix("535.").and_then(|rest| rest.split('.').next()?.parse::<u32>().ok());
    minor.is_some_and(|minor| minor < 98)
}
