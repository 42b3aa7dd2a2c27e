//! Whether an NVIDIA card is fit for work. A question that the driver cannot answer finds no fault.

use nvml_wrapper::Device as Card;
use nvml_wrapper::enum_wrappers::device::{ComputeMode, EccCounter, MemoryError};
use nvml_wrapper::enums::device::SampleValue;
use nvml_wrapper::error::NvmlError;
use nvml_wrapper::structs::device::FieldId;
use nvml_wrapper::sys_exports::field_id::{
    NVML_FI_DEV_GET_GPU_RECOVERY_ACTION, NVML_FI_DEV_REMAPPED_FAILURE,
};

#[derive(Debug, thiserror::Error)]
pub enum Fault {
    #[error("lost: it has fallen off the bus; reboot the node")]
    Lost,
    #[error("the driver cannot use it: {0}")]
    Unusable(NvmlError),
    #[error("the driver asks for a reset (nvidia-smi --gpu-reset)")]
    NeedsReset,
    #[error("the driver asks for a reboot")]
    NeedsReboot,
    #[error("the driver asks for its work to be stopped (nvidia-smi -q shows the recovery action)")]
    NeedsDrain,
    #[error("a memory row could not be remapped; the card needs service")]
    RemapFailed,
    #[error("uncorrected memory errors ({0}) since its last reset")]
    MemoryErrors(u64),
    #[error("its compute mode is Prohibited")]
    Prohibited,
    #[error("MIG is on, and it has no instance that this process may use")]
    NoInstances,
}

impl Fault {
    /// Whether CUDA may leave the card out when it counts.
    pub fn is_offline(&self) -> bool {
        !matches!(self, Fault::RemapFailed | Fault::MemoryErrors(_) | Fault::Prohibited)
    }
}

impl From<NvmlError> for Fault {
    fn from(error: NvmlError) -> Fault {
        match error {
            NvmlError::GpuLost => Fault::Lost,
            NvmlError::ResetRequired => Fault::NeedsReset,
            error => Fault::Unusable(error),
        }
    }
}

/// The answer to a question that a card may lack, unless the error shows that it is broken.
pub fn optional<T>(answer: Result<T, NvmlError>) -> Result<Option<T>, Fault> {
    match answer.map_err(Fault::from) {
        Err(Fault::Unusable(_)) => Ok(None),
        answer => answer.map(Some),
    }
}

pub fn check(card: &Card) -> Result<(), Fault> {
    // The values of nvmlDeviceGpuRecoveryAction_t.
    match field(card, NVML_FI_DEV_GET_GPU_RECOVERY_ACTION)? {
        0 => {}
        1 | 4 => return Err(Fault::NeedsReset),
        2 => return Err(Fault::NeedsReboot),
        _ => return Err(Fault::NeedsDrain),
    }
    if field(card, NVML_FI_DEV_REMAPPED_FAILURE)? != 0 {
        return Err(Fault::RemapFailed);
    }
    if let Some(count @ 1..) =
        optional(card.total_ecc_errors(MemoryError::Uncorrected, EccCounter::Volatile))?
    {
        return Err(Fault::MemoryErrors(count));
    }
    match optional(card.compute_mode())? {
        Some(ComputeMode::Prohibited) => Err(Fault::Prohibited),
        _ => Ok(()),
    }
}

/// Zero if the driver does not know the field. One at a time, as an unknown one can fail the call.
fn field(card: &Card, id: u32) -> Result<u64, Fault> {
    let samples = card.field_values_for(&[FieldId(id)]);
    Ok(match optional(samples.and_then(|mut samples| samples.remove(0)?.value))? {
        Some(SampleValue::U32(value)) => value.into(),
        Some(SampleValue::U64(value)) => value,
        Some(SampleValue::I64(value)) => value.unsigned_abs(),
        Some(SampleValue::F64(_)) | None => 0,
    })
}
